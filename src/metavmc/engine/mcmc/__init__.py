"""Replicas of a problem under Markov chains: what annealing and sampling share."""
