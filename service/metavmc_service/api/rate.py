"""The limit on each caller's requests."""

import math
import time

from metavmc.errors import BusyError


class RateLimit:
    """A token bucket for each caller. It holds a minute's requests, so bursts pass."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[str | None, tuple[float, float]] = {}

    def count(self, caller: str | None) -> None:
        now, per_second = time.monotonic(), self._per_minute / 60
        left, then = self._buckets.get(caller, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * per_second)
        if left < 1:
            raise BusyError(
                f"the limit is {self._per_minute:,} requests a minute (METAVMC_MAX_REQUESTS_PER_MINUTE)",
                math.ceil((1 - left) / per_second),
            )
        self._buckets[caller] = left - 1, now
