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
    """In the order of torch's numbers."""
    ended = subprocess.run(
        [sys.executable, "-P", "-m", "metavmc_worker.cuda"], capture_output=True, text=True
    )
    if ended.returncode:
        raise MetaVMCError(f"cannot list the GPUs: {ended.stderr.strip().rpartition(chr(10))[2]}")
    return [Gpu(*fields) for fields in json.loads(ended.stdout)]
