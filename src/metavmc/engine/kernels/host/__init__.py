"""Loops that run on the CPU whatever the backend, and so have one version."""
