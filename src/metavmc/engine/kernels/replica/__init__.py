"""Measuring and exchanging replicas."""
