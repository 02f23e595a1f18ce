"""Sweeps over the colours of a graph."""
