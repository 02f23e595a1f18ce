"""Variational Monte Carlo: the wavefunction, its optimisers and the adaptation loop."""
