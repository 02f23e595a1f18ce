"""Trains the shipped start again: `python -m metavmc.engine.meta.builtin FILE`."""

import sys
from dataclasses import replace
from pathlib import Path

from metavmc.engine.local import LocalStore, run
from metavmc.spec.starts import BUILTIN, export_start, import_start

_FAMILIES = [
    {"type": "erdos_renyi", "n": [10, 200], "p": 0.5},
    {"type": "erdos_renyi", "n": [50, 400], "p": 0.05},
    {"type": "erdos_renyi", "n": [400, 1200], "p": 0.006},
    {"type": "random_regular", "n": [20, 400], "d": 3},
    {"type": "sk", "n": [10, 150]},
    {"type": "edwards_anderson", "shape": [[4, 20], [4, 20]], "distribution": "pm1"},
    {"type": "edwards_anderson", "shape": [[3, 8], [3, 8], [3, 8]]},
    {"type": "random_qubo", "n": [10, 200], "p": 0.5},
    {"type": "random_qubo", "n": [50, 400], "p": 0.05},
]
RECIPE = {
    "kind": "meta_train",
    "name": "mixed",
    "seed": 0,
    "initialization": "random",
    "search": False,
    "outer_steps": 400,
    "validation_tasks": 64,
    "ensemble": {
        "type": "problems",
        "problems": [{"ensemble": family, "count": 1000} for family in _FAMILIES],
    },
}


def train() -> bytes:
    store = LocalStore()
    run(RECIPE, store=store)
    return export_start(replace(import_start(store.export_initialization("mixed")), name=BUILTIN))


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(train())
