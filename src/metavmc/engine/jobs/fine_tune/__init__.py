"""The fine-tuning job, with a solver for each family of problem types."""
