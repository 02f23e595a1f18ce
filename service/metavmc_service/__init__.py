"""The HTTP service: routes, the rules of a job's life, and storage."""
