"""Fitting work into the memory of the host or of a GPU."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from metavmc.engine.memory_limit import require_fit, usable_host_bytes
from metavmc.spec.limits import limits

WAVE_BYTES = 192 * 2**20
"""On a CPU, problems are worked on together up to this much memory. More would be no faster."""
_HOST = torch.device("cpu")

Item = TypeVar("Item")


def _usable_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(0.8 * torch.cuda.get_device_properties(device).total_memory)
    return usable_host_bytes()


def require_memory(needed: int, advice: str, device: torch.device = _HOST) -> None:
    require_fit(needed, _usable_bytes(device), advice)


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
