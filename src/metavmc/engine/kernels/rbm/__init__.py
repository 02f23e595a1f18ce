"""Sampling an RBM, and the sums that give its energy and gradient."""
