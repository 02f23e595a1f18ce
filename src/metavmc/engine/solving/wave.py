"""The problems that are in memory together, with their share of the time and their link to the host."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from metavmc.engine.checkpoints import Arrays, Checkpoint, is_cancelled
from metavmc.engine.jobs.running import Running
from metavmc.engine.solving.attempt import Attempt
from metavmc.spec.jobs import FineTune
from metavmc.spec.records import Metric, Progress

_PUBLISH_SECONDS = 0.25


class Cancelled(Exception):
    """The wave's attempts hold the best answers so far."""


@dataclass
class Wave:
    spec: FineTune
    job: Running
    attempts: list[Attempt]
    snapshot: Callable[["Wave"], Checkpoint]
    publish: Callable[[Sequence[Attempt]], None]
    portion: tuple[float, float]
    """The fractions of the job that are done before and after this wave."""
    window: tuple[float, float] = (0.0, math.inf)
    """When the wave begins and must end, on the job's clock."""
    stage: int = 0
    row: int = 0
    """The step of the next metric row."""
    fraction: float = 0.0
    out_of_time: bool = False
    scratch: Callable[[], Arrays] = dict
    """What the running stage needs in a checkpoint."""
    restored: Arrays = field(default_factory=dict)
    curves: Arrays = field(default_factory=dict)
    _next_publication: float = 0.05

    @property
    def timed(self) -> bool:
        return self.spec.time_limit is not None

    def at(self, share: float) -> float:
        """The moment when this share of the wave's time is over."""
        begin, end = self.window
        return begin + share * (end - begin)

    def stopper(self, deadline: float) -> Callable[[], bool]:
        """Tells a kernel's loop, on any thread, to return."""
        return lambda: self.job.seconds >= deadline or self.interrupted

    @property
    def interrupted(self) -> bool:
        return self.job.context.interruption() is not None

    def batches(
        self, attempts: list[Attempt], work: Callable[[Attempt], float], most: float
    ) -> Iterator[list[Attempt]]:
        """The attempts in groups of about `most` work, each followed by a pause."""
        batch: list[Attempt] = []
        total = 0.0
        for attempt in attempts:
            batch.append(attempt)
            if (total := total + work(attempt)) >= most or attempt is attempts[-1]:
                yield batch
                self.pause()
                batch, total = [], 0.0

    def pause(self, views: Callable[[], list[Attempt]] | None = None) -> None:
        """Save, yield, cancel or publish as due. `views` gives the attempts with unfinished work added."""
        if is_cancelled(self.job.context, lambda: self.snapshot(self)):
            self.attempts = views() if views else self.attempts
            raise Cancelled
        if (began := self.job.seconds) >= self._next_publication and began < self.at(0.9):
            self.publish(views() if views else self.attempts)
            self._next_publication = began + max(_PUBLISH_SECONDS, 20 * (self.job.seconds - began))

    def report(
        self, stage: str, fraction: float, rows: Sequence[dict[str, float]] = (), step: int | None = None
    ) -> None:
        """`fraction` is that of the wave's counted work. Under a time limit, the clock may be further on."""
        metrics = [Metric(step=number, stage=stage, **row) for number, row in enumerate(rows, self.row)]
        self.row += len(rows)
        self.fraction = max(self.fraction, fraction)
        before, after = self.portion
        done = before + self.fraction * (after - before)
        if limit := self.spec.time_limit:
            done = self.job.seconds / limit if self.spec.refine else max(done, self.job.seconds / limit)
        best = rows[-1].get("best") if rows else self.mean_best()
        self.job.context.report(Progress(stage=stage, fraction=min(done, 1.0), step=step, best=best), metrics)

    def mean_best(self) -> float | None:
        values = [attempt.answers[0].value for attempt in self.attempts if attempt.answers]
        return math.fsum(values) / len(values) if values else None
