"""Wavefunctions and autoregressive networks."""
