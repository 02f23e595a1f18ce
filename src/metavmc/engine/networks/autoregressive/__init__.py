"""Autoregressive networks, which draw independent states with known probabilities."""
