"""Meta-training jobs: one outer loop, over wavefunctions or over samplers."""
