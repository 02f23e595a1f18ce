"""How long to go on trying while the service is away."""

import logging
import math
import random
import time

from metavmc.errors import UnavailableError

log = logging.getLogger("metavmc.client")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_TRIES_UNREMARKED = 4
_jitter = random.Random()  # Not the global one, which the user may have seeded.


class Outage:
    """The failures in a row of one request or stream."""

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self.end()

    def end(self) -> None:
        self._began, self.failures = math.inf, 0

    def endure(self, error: UnavailableError, patience: float, retry_after: float = 0) -> None:
        """Pause before the next try, or raise the error once `patience` seconds would be over."""
        now = time.monotonic()
        self._began = min(self._began, now)
        left = min(self._began + patience, self._deadline) - now
        if left <= retry_after:
            raise error
        # The jitter keeps many clients from coming back at one moment.
        pause = min(_FIRST_PAUSE * 2 ** min(self.failures, 10), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
        self.failures += 1
        if self.failures == _TRIES_UNREMARKED and left > _LONGEST_PAUSE:
            log.warning("Trying again for up to %.0f s: %s", left, error)
        time.sleep(min(retry_after + pause, left))
