"""Replicas under Markov chains: their moves, and the schedules of their temperatures."""
