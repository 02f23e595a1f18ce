"""An RBM that is summed over a group of permutations."""
