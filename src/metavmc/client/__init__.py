"""The Python client of a metavmc service."""

from metavmc.client.client import Client

__all__ = ["Client"]
