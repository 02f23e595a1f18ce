"""Meta-learned neural wavefunctions for Max-Cut, QUBO and Ising problems."""

from importlib import import_module
from typing import TYPE_CHECKING

from metavmc.errors import MetaVMCError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.engine.local import LocalStore, run
    from metavmc.engine.quantum.modules import tune_module
    from metavmc.formats.objects import to_problem
    from metavmc.formats.samples import to_arviz
    from metavmc.plots.results import plot

__all__ = ["Client", "LocalStore", "MetaVMCError", "plot", "run", "to_arviz", "to_problem", "tune_module"]

# Imported on first use, so that the client and the CLI start quickly and work without torch.
_HOMES = {
    "Client": "metavmc.client",
    "LocalStore": "metavmc.engine.local",
    "plot": "metavmc.plots.results",
    "run": "metavmc.engine.local",
    "to_arviz": "metavmc.formats.samples",
    "to_problem": "metavmc.formats.objects",
    "tune_module": "metavmc.engine.quantum.modules",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'metavmc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
