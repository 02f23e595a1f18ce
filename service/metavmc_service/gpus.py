"""This machine's GPUs. A process of its own looks for them, so that the caller never sets up CUDA."""

import json
import subprocess
import sys
from typing import NamedTuple

from metavmc.errors import MetaVMCError


class Gpu(NamedTuple):
    uuid: str
    name: str


def visible_gpus() -> list[Gpu]:
    return find_gpus()[0]


def find_gpus() -> tuple[list[Gpu], str]:
    """In the order of torch's numbers. If there is a driver but no GPU can be used, the text says why."""
    ended = subprocess.run(
        [sys.executable, "-P", "-m", "metavmc_worker.cuda"], capture_output=True, text=True
    )
    cause = ended.stderr.strip().rpartition("\n")[2]
    if ended.returncode:
        raise MetaVMCError(f"cannot list the GPUs: {cause}")
    gpus = [Gpu(*fields) for fields in json.loads(ended.stdout)]
    return gpus, "" if gpus else cause
