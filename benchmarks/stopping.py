"""How well large jobs keep a time limit, and how soon they stop for a cancel or an urgent job.

Each job runs here on one core, with its kernels compiled. Name some of the jobs to run only those.
"""

import sys
import time
from contextlib import suppress

from metavmc.engine.door import execute, set_threads
from metavmc.engine.local import LocalContext, LocalStore
from metavmc.engine.runtime.context import Yielded
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC

LIMIT = 2.0
MOMENTS = (("yield", 0.5), ("yield", 2.5), ("cancel", 1.5), ("cancel", 4.0))
"""What the host asks for, and how many seconds into the job."""
LONGEST_WAIT = 2.0


def tuning(count, **ensemble):
    return {"kind": "fine_tune", "problems": [{"ensemble": ensemble, "count": count}], "time_limit": 100}


JOBS = {
    "graph": tuning(1, type="random_regular", n=100_000, d=3),
    "glasses": tuning(2000, type="sk", n=40),
    "colouring": tuning(1, type="random_coloring", n=10_000, colors=5, c=14),
    "sectors": tuning(1, type="heisenberg", shape=[200], field=[0, 1]),
    "magnets": tuning(200, type="transverse_ising", shape=[24], field=[0.5, 1.5]),
    "exact": tuning(1, type="transverse_ising", shape=[20]) | {"steps": 20, "quantum": {"exact": True}},
    "training": {"kind": "meta_train", "ensemble": {"type": "sk", "n": 1500}},
    "chains": {"kind": "sample", "problem": {"ensemble": {"type": "sk", "n": 300}}, "betas": [1.0]}
    | {"chains": 65_536, "draws": 100, "keep": "nothing"},
}


class Host(LocalContext):
    def __init__(self, reason=None, after=0.0):
        super().__init__(LocalStore())
        self._reason, self._moment = reason, time.perf_counter() + after

    def interruption(self):
        return self._reason if time.perf_counter() >= self._moment else None

    def seconds_late(self, job):
        """From the moment of asking until the job has left."""
        with suppress(Yielded):
            execute(admit(parse(JOB_SPEC, job | {"seed": 0}), self.store).spec, self)
        return time.perf_counter() - self._moment


def main(names):
    set_threads(1)
    print(f"| Job | Time under a limit of {LIMIT:g} s | Longest wait for a yield | For a cancel |")
    print("|---" * 4 + "|")
    kept = True
    for name in names or JOBS:
        job, waits = JOBS[name], {"yield": 0.0, "cancel": 0.0}
        Host("cancel", 3).seconds_late(job)  # It loads the kernels.
        used = Host().seconds_late(job | {"time_limit": LIMIT}) if "time_limit" in job else None
        for reason, after in MOMENTS:
            waits[reason] = max(waits[reason], Host(reason, after).seconds_late(job))
        kept &= (used or 0) <= 1.1 * LIMIT + 0.2 and max(waits.values()) <= LONGEST_WAIT
        cells = ["" if seconds is None else f"{seconds:.2f} s" for seconds in (used, *waits.values())]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
