"""Ground states of many Pauli problems at once, in steps that can be watched, saved and resumed."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from pydantic_core import to_json

from metavmc.engine.checkpoints import Arrays, nested, within
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.audit import Audit
from metavmc.engine.quantum.batches import Batch
from metavmc.engine.quantum.contest import MILESTONES, Contest, Entrant, Standing
from metavmc.engine.quantum.measurement import Measured, Measurement, Reals
from metavmc.engine.quantum.reports import Report
from metavmc.errors import DivergedError, MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto

_BATCH_SHARE = 8
"""A CPU is fastest on batches this many times smaller than a wave, which stay near its cache."""
_BURST_WORK = 1e10
"""Between two looks at the context: some tens of milliseconds."""
_AUTO_WORK = 5e12
"""What `steps: auto` may spend on one network: about a minute of one core."""

Seat = tuple[int, int]
"""The index of a contest's problem, and an entrant's number in it."""


def mean_row(means: Reals, errors: Reals) -> dict[str, float]:
    """The metric row of several problems."""
    if not (known := np.isfinite(means + errors)).any():
        return {}
    return {"mean": means[known].mean(), "error": np.sqrt(np.square(errors[known]).sum()) / known.sum()}


class GroundStates:
    """Every problem stops at a step of its own, so that company changes no result."""

    def __init__(self, contests: Mapping[int, Contest], spec: FineTune, backend: Backend) -> None:
        self.contests, self._spec, self._backend, self.step = contests, spec, backend, 0
        self.fields: dict[int, dict[str, object]] = {}
        """For each problem that has ended, the fields of its result."""
        self.weights: dict[int, Arrays] = {}
        self.curves: dict[int, np.ndarray] = {}
        """The winner's mean and error in the user's units, shaped (2, steps + 1)."""
        self.errors: dict[int, MetaVMCError] = {}

    @cached_property
    def _groups(self) -> list["_Group"]:
        groups: dict[object, list[Seat]] = {}
        for position, contest in self.contests.items():
            for number, entrant in enumerate(contest.entrants):
                key = entrant.task.kind, self._samples(entrant), id(entrant.start)
                groups.setdefault(key, []).append((position, number))
        return [self._begin(seats) for group in groups.values() for seats in self._split(group)]

    def _entrant(self, seat: Seat) -> Entrant:
        return self.contests[seat[0]].entrants[seat[1]]

    def entrants(self) -> list[Entrant]:
        return [entrant for contest in self.contests.values() for entrant in contest.entrants]

    def _samples(self, entrant: Entrant) -> int:
        return unless_auto(self._spec.samples) or entrant.task.default_samples

    def _split(self, seats: list[Seat]) -> list[list[Seat]]:
        first = self._entrant(seats[0])
        most = self._backend.wave_bytes // (_BATCH_SHARE if self._backend.device.type == "cpu" else 1)
        size = 2 * max(1, most // 2 // first.task.memory(self._samples(first)))
        return [seats[at : at + size] for at in range(0, len(seats), size)]

    def _begin(self, seats: list[Seat]) -> "_Group":
        first = self._entrant(seats[0])
        tasks, optimizer = [self._entrant(seat).task for seat in seats], unless_auto(self._spec.optimizer)
        batch = Batch.of(first.start, tasks, self._samples(first), optimizer, self._backend)
        return _Group(seats, batch, np.empty((2, 0, len(seats))))

    def running(self) -> dict[int, list[int]]:
        """For each open problem, the entrants that go on."""
        numbers: dict[int, list[int]] = {}
        for position, number in sorted(seat for group in self._groups for seat in group.seats):
            numbers.setdefault(position, []).append(number)
        return numbers

    @property
    def done(self) -> bool:
        return not self._groups

    @property
    def work(self) -> int:
        """Of one step."""
        return sum(group.batch.work for group in self._groups)

    @property
    def goal(self) -> int:
        return MILESTONES[-1] if self._spec.steps == "auto" else self._spec.steps

    @property
    def fraction(self) -> float:
        ended = 1 - len(self.running()) / len(self.contests)
        return ended + (1 - ended) * self.step / max(self.goal, 1)

    def advance(self, most: int = 200, is_late: Callable[[], bool] = lambda: False) -> list[dict[str, float]]:
        """Take some steps, and end the problems that are due. Give a metric row for each step."""
        due = min([self.goal, *(step for step in MILESTONES if step > self.step)])
        if self._spec.target is not None:
            due = min(due, self.step // 5 * 5 + 5)
        count = min(due - self.step, most, max(1, int(_BURST_WORK / self.work)))
        for group in self._affordable(is_late) if count else ():
            group.history = np.concatenate([group.history, group.batch.advance(count)], 1)
        self.step += count
        rows = self._rows(count)
        if self.step == due:
            self._judge()
        return rows

    def _affordable(self, is_late: Callable[[], bool]) -> Iterator["_Group"]:
        """If the first step takes too long, less likely sectors stay untried, and the verdict says so."""
        served: set[int] = set()
        for group in list(self._groups):
            positions = {position for position, _ in group.seats}
            if not self.step and positions <= served and is_late():
                self._groups.remove(group)
            else:
                served |= positions
                yield group

    def _rows(self, count: int) -> list[dict[str, float]]:
        """Means over the problems, of each one's lowest network. One that has ended gives its result."""
        if not count:
            return []
        lowest = {position: curve[:, -1:].repeat(count, 1) for position, curve in self.curves.items()}
        for group in self._groups:
            curves = group.batch.in_units(group.history[:, -count:])
            for (position, _), curve in zip(group.seats, curves.transpose(2, 0, 1), strict=True):
                other = lowest.get(position, curve)
                lowest[position] = np.where(other[0] < curve[0], other, curve)
        return [mean_row(*row) for row in np.transpose([lowest[key] for key in sorted(lowest)], (2, 1, 0))]

    def _update_standings(self, hurried: bool = False) -> None:
        for group in self._affordable(lambda: hurried):
            history = group.history if self.step else group.batch.look()
            for column, seat in enumerate(group.seats):
                self._entrant(seat).standing = Standing.of(history[:, :, column], group.batch.chains.samples)

    def _judge(self) -> None:
        self._update_standings()
        ending, kept = [], set[Seat]()
        for position, numbers in self.running().items():
            contest = self.contests[position]
            numbers = contest.survivors(numbers, self.step) if self.step in MILESTONES else numbers
            leader = contest.entrants[best := contest.ranked(numbers)[0]]
            spent = self.step * leader.task.work(self._samples(leader)) >= _AUTO_WORK
            settled = self._spec.steps == "auto" and self.step in MILESTONES
            settled = settled and (spent or contest.is_settled(numbers, self.step))
            if (
                self.step >= self.goal
                or settled
                or self._on_target(leader)
                or leader.standing.energy == np.inf
            ):
                ending.append((position, best))
            else:
                kept |= {(position, number) for number in numbers}
        self._end(ending)
        self._keep(kept)

    def _on_target(self, leader: Entrant) -> bool:
        model, standing, target = leader.task.model, leader.standing, self._spec.target
        return (
            target is not None
            and model.offset + model.unit * (standing.energy + 2 * standing.error) <= target
        )

    def finish(self) -> None:
        """End every open problem where it stands, with a short measurement."""
        self._update_standings(hurried=True)
        self._end([(k, self.contests[k].ranked(numbers)[0]) for k, numbers in self.running().items()], True)
        self._groups = []

    def _keep(self, seats: set[Seat]) -> None:
        self._groups = [kept for group in self._groups if (kept := group.only(seats))]

    def _end(self, winners: list[Seat], hurried: bool = False) -> None:
        settings, chosen = self._spec.quantum, set(winners)
        sweeps = unless_auto(settings.final_sweeps) or min(128, max(16, 0 if hurried else self.step // 2))
        for group in filter(None, (group.only(chosen) for group in self._groups)):
            chains, average = group.batch.chains, group.batch.average
            try:
                results = Measurement(chains, average, settings.observables).run(sweeps)
            except MetaVMCError as error:
                self.errors |= {position: error for position, _ in group.seats}
                continue
            for column, (seat, measured) in enumerate(zip(group.seats, results, strict=True)):
                try:
                    self._accept(group, column, measured, hurried)
                except MetaVMCError as error:
                    self.errors[seat[0]] = error

    def _accept(self, group: "_Group", column: int, measured: Measured, hurried: bool) -> None:
        position, winner = group.seats[column][0], self._entrant(group.seats[column])
        numbers = (
            winner.standing.energy,
            *measured.energy.variance,
            *measured.means.variance,
            *measured.sites[1],
        )
        if not np.isfinite(numbers).all():
            raise DivergedError(f"the weights overflowed by step {self.step}; lower optimizer.learning_rate")
        may_refine = self._spec.steps == "auto" and not hurried and not self._on_target(winner)
        audit = Audit.of(group.batch, column, measured, self._spec.quantum, hurried, may_refine)
        report = Report(self.contests[position], winner, audit)
        self.fields[position] = report.fields(self._ignored()) | {"steps": self.step}
        curve = group.batch.in_units(group.history)[:, :, column]
        self.curves[position] = np.column_stack([curve, (report.energy.mean, report.energy.error)])
        self.weights[position] = group.batch.chains.stored(group.batch.average, column)

    def _ignored(self) -> list[str]:
        given = {"keep": self._spec.keep > 1, "initial_solutions": self._spec.initial_solutions}
        return [f"`{name}` is ignored: a ground state has no solutions." for name in given if given[name]]

    def state(self) -> Arrays:
        standings = [astuple(entrant.standing) for entrant in self.entrants()]
        ended = {
            "step": self.step,
            "fields": self.fields,
            "errors": {k: str(e) for k, e in self.errors.items()},
        }
        arrays = {"ended": np.frombuffer(to_json(ended), np.uint8), "standings": np.array(standings)}
        for number, group in enumerate(self._groups):
            own = group.batch.state() | {"history": group.history, "seats": np.array(group.seats)}
            arrays |= nested(f"groups/{number}", own)
        for position, weights in self.weights.items():
            arrays |= nested(f"weights/{position}", weights) | {f"curves/{position}": self.curves[position]}
        return arrays

    def restore(self, state: Arrays) -> None:
        """Go on from the `state` of a solver that was built from the same arguments."""
        ended = json.loads(state["ended"].tobytes())
        self.step, self.fields = ended["step"], {int(key): fields for key, fields in ended["fields"].items()}
        self.errors = {int(key): MetaVMCError(message) for key, message in ended["errors"].items()}
        self.weights = {position: within(f"weights/{position}", state) for position in self.fields}
        self.curves = {position: state[f"curves/{position}"] for position in self.fields}
        for entrant, row in zip(self.entrants(), state["standings"].tolist(), strict=True):
            entrant.standing = Standing(*row)
        self._groups = []
        while own := within(f"groups/{len(self._groups)}", state):
            group = self._begin([(position, number) for position, number in own.pop("seats").tolist()])
            group.history = own.pop("history")
            group.batch.restore(own)
            self._groups.append(group)


@dataclass(eq=False)
class _Group:
    seats: list[Seat]
    batch: Batch
    history: np.ndarray
    """The mean and the variance of the energy, shaped (2, step, seat)."""

    def only(self, seats: set[Seat]) -> "_Group | None":
        columns = [column for column, seat in enumerate(self.seats) if seat in seats]
        if len(columns) == len(self.seats) or not columns:
            return self if columns else None
        return _Group([self.seats[k] for k in columns], self.batch.only(columns), self.history[:, :, columns])
