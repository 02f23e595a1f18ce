"""Matplotlib figures of results. Matplotlib is slow to import, so import this package where it is used."""

from importlib.util import find_spec

from metavmc.errors import MetaVMCError

if find_spec("matplotlib") is None:
    raise MetaVMCError("plots need Matplotlib: pip install matplotlib")
