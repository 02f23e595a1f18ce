"""The graph network of the conditioned start, and its derivative."""
