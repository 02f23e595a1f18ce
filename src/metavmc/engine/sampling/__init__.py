"""Markov chains for Boltzmann distributions, their measurements and the verdict on them."""
