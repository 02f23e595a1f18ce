"""Autoregressive networks as proposals for the sampling job: their forms, training, moves and faults."""
