"""The solvers of jobs that work through a list of problems: fine-tuning, with its stages, and sampling."""
