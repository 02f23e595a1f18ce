"""Refusing work that will not fit. The API draws problems with this, so it loads no torch."""

import os

from metavmc import cgroups
from metavmc.errors import TooLargeError
from metavmc.spec.limits import limits


def usable_host_bytes() -> int:
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_limit()) // 2


def require_fit(needed: int, usable: int, advice: str) -> None:
    allowed = limits().job_bytes
    if needed > (limit := min(usable, allowed)):
        setting = " (METAVMC_MAX_JOB_MEMORY_GB)" if allowed < usable else ""
        raise TooLargeError(
            f"this needs about {needed / 2**30:,.1f} GiB, "
            f"and the limit here is {limit / 2**30:,.1f} GiB{setting}; {advice}"
        )
