"""Meta-learners, conditioned starts and matching."""
