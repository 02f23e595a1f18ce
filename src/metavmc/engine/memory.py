"""Fitting work into memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from metavmc.errors import TooLargeError

WAVE_BYTES = 192 * 2**20
"""Problems are worked on together up to this much memory. More would be no faster."""

Item = TypeVar("Item")


def require_memory(needed: int, advice: str) -> None:
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    if needed > limit:
        raise TooLargeError(
            f"this needs about {needed / 2**30:,.1f} GiB, "
            f"and the limit here is {limit / 2**30:,.1f} GiB; {advice}"
        )


def waves(items: Iterable[Item], memory: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive items in groups that just fill WAVE_BYTES."""
    wave: list[Item] = []
    used = 0
    for item in items:
        wave.append(item)
        if (used := used + memory(item)) >= WAVE_BYTES:
            yield wave
            wave, used = [], 0
    if wave:
        yield wave
