"""The numerics. They know no HTTP, database or queue."""

import os

from metavmc.engine import forks  # noqa: F401  It registers its hook before any fork.

# By default an idle OpenMP thread spins for milliseconds. Where another program wants a core too, that
# starves the thread it waits for, and a job runs ten times slower. OpenMP reads this as torch loads it.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
