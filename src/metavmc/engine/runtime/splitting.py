"""Sharing a job's problems among the workers.

The job keeps the first part, so that it has curves of its own. Each other part is a child job with the same
spec, in which every problem keeps its index and so its random streams.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

import torch
from pydantic import JsonValue

from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.checkpoints import Checkpoint
from metavmc.engine.runtime.context import Context, Outcome, Yielded, starts_until
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, JobSpec, Sample
from metavmc.spec.results import Result
from metavmc.spec.settings import PART_ARTIFACT, Part

_PARTS_PER_WORKER = 4
"""Several, so that a slow worker or a hard problem holds up little."""
_MOST_PARTS = 64
_LEAST_SECONDS = {"cpu": 0.5, "cuda": 30.0}
"""The least work of a part, in seconds of one core. For less, queueing it would eat much of the gain."""

Spec = TypeVar("Spec", bound=FineTune | Sample)


class Split(Generic[Spec]):
    def __init__(
        self,
        spec: Spec,
        budget: Budget,
        device: torch.device,
        count: int,
        seconds: Callable[[], float],
        size: Callable[[int, int], float] = lambda first, end: end - first,
    ) -> None:
        """`seconds` is a rough guess of the time that one core takes for all `count` problems.

        That time, and a time limit, are shared by the `size` of each range of problems.
        """
        self._whole: Spec = spec
        self._budget, self._context, self._count = budget, budget.context, count
        self._device = "cpu" if device.type == "cpu" else "cuda"
        self.spec: Spec = spec
        """The spec, with this job's share of the time limit."""
        self.part = spec.part or Part(first=0, end=count)
        self._children: list[FineTune | Sample] = []
        if not spec.part and count > 1 and len(parts := self._parts(seconds(), size)) > 1:
            (self.part, self.spec), *others = parts
            # Children stay on this kind of device, since another kind rounds differently.
            self._children = [
                timed.model_copy(update={"part": part, "device": self._device}) for part, timed in others
            ]

    def _parts(self, seconds: float, size: Callable[[int, int], float]) -> list[tuple[Part, Spec]]:
        affordable = seconds / _LEAST_SECONDS[self._device]
        if min(count := self._count, affordable) < 2:
            return []
        pinned = cast(dict[str, Any], self._context.pinned("split", lambda: self._plan(affordable, size)))
        ranges = list(pairwise(pinned.get("bounds") or _even_bounds(count, pinned["parts"])))
        shares = pinned.get("shares") or [(end - first) / count for first, end in ranges]
        return [
            (
                Part(first=first, end=end, starts_until=pinned.get("starts_until")),
                self._with_time_share(share),
            )
            for (first, end), share in zip(ranges, shares, strict=True)
        ]

    def _plan(self, affordable: float, size: Callable[[int, int], float]) -> JsonValue:
        """The parts' bounds and shares of the time. The work is enough for `affordable` parts."""
        # Busy workers gain nothing from a split, but a long job will see them come free.
        if (workers := self._context.workers(free=affordable < _MOST_PARTS)) < 2:
            return {"parts": 1}
        parts = min(self._count, _MOST_PARTS, int(affordable), _PARTS_PER_WORKER * workers)
        even, whole = _even_bounds(self._count, parts - parts % min(workers, parts)), size(0, self._count)
        bounds = _without_small_parts(even, size, least=whole / affordable / 2)
        shares = [size(first, end) / whole for first, end in pairwise(bounds)]
        until = starts_until(self._context).isoformat()
        return {"bounds": [*bounds], "shares": [*shares], "starts_until": until}

    def _with_time_share(self, share: float) -> Spec:
        if (limit := getattr(self._whole, "time_limit", None)) is None:
            return self._whole
        return cast(Spec, self._whole.model_copy(update={"time_limit": limit * share}))

    @property
    def has_children(self) -> bool:
        return bool(self._children)

    def queue_children(self) -> None:
        for child in self._children:
            with suppress(Yielded):
                self._context.run_children(_name(child), [child])

    def gather(self, cancelled: bool, drive: Callable[[JobSpec, Context], Outcome]) -> Iterator[Checkpoint]:
        """What each part hands over. It raises Yielded while one runs, so checkpoint first.

        After a cancel, a part that was waiting for its next turn is ended here, from its checkpoint.
        """
        for child in self._children:
            try:
                (outcome,) = self._context.run_children(_name(child), [child])
            except (Yielded, MetaVMCError):
                if not cancelled:
                    raise
                if (checkpoint := self._context.load_part_checkpoint(_name(child))) is None:
                    continue
                try:
                    outcome = drive(child, cast(Context, _CancelledPart(self._context, checkpoint)))
                except MetaVMCError:  # The other parts' answers still count.
                    continue
            self._budget.add(outcome.result.timing)
            yield Checkpoint.from_bytes(outcome.artifacts[PART_ARTIFACT])


def hand_over(result: Result, work: Checkpoint) -> Outcome:
    """A part's outcome. Only its parent makes the artifacts."""
    return Outcome(result, {PART_ARTIFACT: work.to_bytes()})


def _name(child: FineTune | Sample) -> str:
    assert child.part
    return f"problems from {child.part.first}"


def _even_bounds(count: int, parts: int) -> list[int]:
    return [count * index // parts for index in range(parts + 1)]


def _without_small_parts(bounds: Sequence[int], size: Callable[[int, int], float], least: float) -> list[int]:
    """Join each part that is smaller than `least` to a neighbour."""
    kept, end = [0], bounds[-1]
    for bound in bounds[1:-1]:
        if min(size(kept[-1], bound), size(bound, end)) >= least:
            kept.append(bound)
    return [*kept, end]


class _CancelledPart:
    """The context of a part that ends in its parent. It reads what the parent can, and stores no progress."""

    def __init__(self, parent: Context, checkpoint: bytes) -> None:
        self._parent, self._checkpoint = parent, checkpoint

    def __getattr__(self, name: str) -> Any:
        if name in ("report", "publish", "save_checkpoint"):
            return lambda *_: None
        return getattr(self._parent, name)

    def interruption(self) -> str:
        return "cancel"

    def load_checkpoint(self) -> bytes:
        return self._checkpoint
