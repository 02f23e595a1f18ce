"""Single-spin sweeps, for annealing and for sampling."""
