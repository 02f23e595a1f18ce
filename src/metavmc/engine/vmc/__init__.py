"""Variational Monte Carlo: chains, estimators, optimisers and the driver that joins them."""
