"""The rules of a job's life, which the API and the workers share."""
