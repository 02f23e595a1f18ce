"""Fitting work into the memory of the host or of a GPU."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from metavmc.engine.runtime.memory_limit import require_fit, usable_host_bytes
from metavmc.spec.limits import limits

BATCH_BYTES = 192 * 2**20
"""On a CPU, problems are worked on together up to this much memory. More would be no faster."""
_HOST = torch.device("cpu")

Item = TypeVar("Item")


def _usable_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(0.8 * torch.cuda.get_device_properties(device).total_memory)
    return usable_host_bytes()


def require_memory(needed: int, advice: str, device: torch.device = _HOST) -> None:
    require_fit(needed, _usable_bytes(device), advice)


def batch_bytes(device: torch.device) -> int:
    """A GPU is fastest on large batches. The host holds their problems, and a graph keeps its temporaries."""
    if device.type != "cuda":
        return min(BATCH_BYTES, _usable_bytes(_HOST) // 2)
    return min(_usable_bytes(device), _usable_bytes(_HOST), limits().job_bytes) // 8


def in_batches(items: Iterable[Item], size: Callable[[Item], float], most: float) -> Iterator[list[Item]]:
    """Consecutive items in groups that just reach the size `most`."""
    batch: list[Item] = []
    used = 0.0
    for item in items:
        batch.append(item)
        if (used := used + size(item)) >= most:
            yield batch
            batch, used = [], 0.0
    if batch:
        yield batch
