"""Moves that a network proposes: their training, and the diagnosis of its faults."""
