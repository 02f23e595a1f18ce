"""Fitting work into the memory of the host or of a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from metavmc import cgroups
from metavmc.errors import TooLargeError
from metavmc.spec.limits import limits

WAVE_BYTES = 192 * 2**20
"""On a CPU, problems are worked on together up to this much memory. More would be no faster."""
_HOST = torch.device("cpu")

Item = TypeVar("Item")


def _usable_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(0.8 * torch.cuda.get_device_properties(device).total_memory)
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_limit()) // 2


def require_memory(needed: int, advice: str, device: torch.device = _HOST) -> None:
    usable, allowed = _usable_bytes(device), limits().job_bytes
    if needed > (limit := min(usable, allowed)):
        setting = " (METAVMC_MAX_JOB_MEMORY_GB)" if allowed < usable else ""
        raise TooLargeError(
            f"this needs about {needed / 2**30:,.1f} GiB, "
            f"and the limit here is {limit / 2**30:,.1f} GiB{setting}; {advice}"
        )


def wave_bytes(device: torch.device) -> int:
    """A GPU is fastest on large waves. The host holds their problems, and a graph keeps its temporaries."""
    if device.type != "cuda":
        return min(WAVE_BYTES, _usable_bytes(_HOST) // 2)
    return min(_usable_bytes(device), _usable_bytes(_HOST), limits().job_bytes) // 8


def waves(items: Iterable[Item], memory: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
    """Consecutive items in groups that just fill `most` bytes."""
    wave: list[Item] = []
    used = 0
    for item in items:
        wave.append(item)
        if (used := used + memory(item)) >= most:
            yield wave
            wave, used = [], 0
    if wave:
        yield wave
