"""Ground states of many Pauli problems at once, in steps that can be watched, saved and resumed."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from functools import cached_property, partial

import numpy as np
from pydantic_core import to_json

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.problems.pauli.exact import ground_energy
from metavmc.engine.quantum.assessment import Assessment, beside_exact, by_projection
from metavmc.engine.quantum.batches import Batch
from metavmc.engine.quantum.candidates import Candidate, CandidatePool
from metavmc.engine.quantum.measurement import Measured, measure
from metavmc.engine.quantum.observables import Reals
from metavmc.engine.quantum.old_checkpoints import CARRIED_OVER, best_networks
from metavmc.engine.quantum.reports import Report
from metavmc.engine.quantum.states import TunedStart
from metavmc.engine.quantum.stopping import MILESTONES, Trend
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays, nested, within
from metavmc.errors import DivergedError, MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.quantum import AUTO_EXACT_SPINS

_BATCH_SHARE = 8
"""A CPU is fastest on batches this many times smaller than the usual, which stay near its cache."""
_BURST_WORK = 1e10
"""Between two looks at the context: some tens of milliseconds."""
_AUTO_WORK = 5e12
"""What `steps: auto` may spend on one network: about a minute of one core."""
_LONGEST_PROJECTION = 1024
"""In imaginary time."""
_FEWEST_SWEEPS = 8
_QUICK_SPINS = 10
"""Diagonalising this many takes no time to speak of."""

Slot = tuple[int, int]
"""The index of a pool's problem, and a candidate's number in it."""


def mean_row(means: Reals, errors: Reals) -> dict[str, float]:
    """The metric row of several problems."""
    if not (known := np.isfinite(means + errors)).any():
        return {}
    return {"mean": means[known].mean(), "error": np.sqrt(np.square(errors[known]).sum()) / known.sum()}


class GroundStates:
    """Every problem stops at a step of its own, so that company changes no result."""

    def __init__(self, pools: Mapping[int, CandidatePool], spec: FineTune, backend: Backend) -> None:
        self.pools, self._spec, self._backend, self.step = pools, spec, backend, 0
        self.fields: dict[int, dict[str, object]] = {}
        """For each problem that has ended, the fields of its result."""
        self.weights: dict[int, Arrays] = {}
        self.curves: dict[int, np.ndarray] = {}
        """The winner's mean and error in the user's units, shaped (2, steps + 1)."""
        self.errors: dict[int, MetaVMCError] = {}
        self.out_of_time: Callable[[], bool] = lambda: False
        """Once it is true, the checks that take long are left out."""
        self._exact: dict[int, float] = {}
        self._carried: dict[int, Arrays] = {}
        self._must_judge = False
        """Whether the networks have reached a step at which problems may end."""

    @cached_property
    def _groups(self) -> list["_Group"]:
        groups: dict[object, list[Slot]] = {}
        for position, pool in self.pools.items():
            if position in self.fields or position in self.errors:
                continue
            for number, candidate in enumerate(pool.candidates):
                key = (
                    candidate.task.kind,
                    candidate.task_at(0).kind,
                    candidate.warm_up_steps,
                    self._samples(candidate),
                    id(candidate.start),
                )
                groups.setdefault(key, []).append((position, number))
        return [self._begin(slots) for group in groups.values() for slots in self._split(group)]

    def _candidate(self, slot: Slot) -> Candidate:
        return self.pools[slot[0]].candidates[slot[1]]

    def candidates(self) -> list[Candidate]:
        return [candidate for pool in self.pools.values() for candidate in pool.candidates]

    def _samples(self, candidate: Candidate) -> int:
        return unless_auto(self._spec.samples) or candidate.task.default_samples

    def _split(self, slots: list[Slot]) -> list[list[Slot]]:
        first = self._candidate(slots[0])
        most = self._backend.batch_bytes // (_BATCH_SHARE if self._backend.device.type == "cpu" else 1)
        size = 2 * max(1, most // 2 // first.task_at(0).memory(self._samples(first)))
        return [slots[at : at + size] for at in range(0, len(slots), size)]

    def _begin(self, slots: list[Slot]) -> "_Group":
        first = self._candidate(slots[0])
        tasks = [self._candidate(slot).task_at(self.step) for slot in slots]
        optimizer = unless_auto(self._spec.optimizer)
        begin = partial(
            Batch.of, first.start, tasks, samples := self._samples(first), optimizer, self._backend
        )
        return _Group(slots, begin, np.empty((2, 0, len(slots))), sum(task.work(samples) for task in tasks))

    def running(self) -> dict[int, list[int]]:
        """For each open problem, the candidates that go on."""
        numbers: dict[int, list[int]] = {}
        for position, number in sorted(slot for group in self._groups for slot in group.slots):
            if position not in self.fields and position not in self.errors:
                numbers.setdefault(position, []).append(number)
        return numbers

    @property
    def done(self) -> bool:
        return not self._groups

    @property
    def work(self) -> int:
        """Of one step."""
        return sum(group.work for group in self._groups)

    @property
    def goal(self) -> int:
        return MILESTONES[-1] if self._spec.steps == "auto" else self._spec.steps

    @property
    def fraction(self) -> float:
        ended = 1 - len(self.running()) / len(self.pools)
        return ended + (1 - ended) * self.step / max(self.goal, 1)

    def advance(self, most: int = 200, is_late: Callable[[], bool] = lambda: False) -> list[dict[str, float]]:
        """End the problems that are due, and take some steps. Give a metric row for each step.

        After a stop, some networks may be ahead of `step`. The next call brings the others level.
        """
        if self._must_judge:
            self._judge()
            self._must_judge = False
        if self.done:
            return []
        due = min([self.goal, *(step for step in MILESTONES if step > self.step)])
        if self._spec.target is not None:
            due = min(due, self.step // 5 * 5 + 5)
        count = min(due - self.step, most, max(1, int(_BURST_WORK / self.work)))
        count = max(group.steps for group in self._groups) - self.step or count
        for group in self._affordable(is_late) if count else ():
            if group.steps == self.step:
                stop_point()
                group.history = np.concatenate([group.history, group.batch.advance(count)], 1)
        self.step += count
        self._must_judge = self.step == due
        return self._rows(count)

    def _affordable(self, is_late: Callable[[], bool]) -> Iterator["_Group"]:
        """If the first step takes too long, less likely sectors stay untried, and the verdict says so."""
        served: set[int] = set()
        for group in list(self._groups):
            positions = {position for position, _ in group.slots}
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
            for (position, _), curve in zip(group.slots, curves.transpose(2, 0, 1), strict=True):
                other = lowest.get(position, curve)
                lowest[position] = np.where(other[0] < curve[0], other, curve)
        return [mean_row(*row) for row in np.transpose([lowest[key] for key in sorted(lowest)], (2, 1, 0))]

    def _update_trends(self, hurried: bool = False) -> None:
        for group in self._affordable(lambda: hurried):
            if not self.step and self._candidate(group.slots[0]).trend.steps:
                continue  # A look moves the chains, so it is not repeated after a stop.
            history = group.history if self.step else group.batch.look()
            for column, slot in enumerate(group.slots):
                candidate = self._candidate(slot)
                first = candidate.warm_up_steps if self.step > candidate.warm_up_steps else 0
                candidate.trend = Trend.of(history[:, first:, column], group.batch.chains.samples)

    def _judge(self) -> None:
        self._update_trends()
        running, may_go_on = self.running(), dict[int, bool]()
        for position, numbers in running.items():
            pool, progress = self.pools[position], "tuning"
            if self.step in MILESTONES:
                numbers = running[position] = pool.survivors(numbers, self.step)
            leader = pool.candidates[pool.ranked(numbers)[0]]
            if self._spec.steps == "auto" and self.step in MILESTONES:
                spent = self.step * leader.task.work(self._samples(leader)) >= _AUTO_WORK
                progress = "plateau" if spent else pool.progress(numbers, self.step)
            must_end = self.step >= self.goal or self._on_target(leader) or leader.trend.energy == np.inf
            if must_end or progress != "tuning":
                may_go_on[position] = not must_end and progress == "tolerance"
        self._conclude({position: running[position] for position in may_go_on}, may_go_on)
        ended = self.fields.keys() | self.errors.keys()
        kept = {(k, number) for k, numbers in running.items() if k not in ended for number in numbers}
        self._groups = [own for group in self._groups if (own := self._going_on(group, kept))]

    def _on_target(self, leader: Candidate) -> bool:
        model, trend, target = leader.task.model, leader.trend, self._spec.target
        return target is not None and model.offset + model.unit * (trend.energy + 2 * trend.error) <= target

    def _going_on(self, group: "_Group", kept: set[Slot]) -> "_Group | None":
        if not (slots := [slot for slot in group.slots if slot in kept]):
            return None
        is_warm = 0 < self.step == self._candidate(slots[0]).warm_up_steps
        if is_warm or slots != group.slots:
            group = group.only({slot: self._candidate(slot).task_at(self.step) for slot in slots})
        if is_warm:
            group.batch.halve_steps()
        return group

    def finish(self) -> None:
        """End every open problem where it stands, with a short measurement."""
        self._update_trends(hurried=True)
        self._conclude(running := self.running(), dict.fromkeys(running, False), hurried=True)
        self._groups = []

    def _conclude(
        self, running: dict[int, list[int]], may_go_on: dict[int, bool], hurried: bool = False
    ) -> None:
        """Measure copies of the finalists, and end each problem unless its verdict asks for more steps."""
        finalists = {
            position: self.pools[position].finalists(numbers)[
                : 1 if self._has_exact(position, hurried) or self.out_of_time() else None
            ]
            for position, numbers in running.items()
        }
        measured = self._measure({(k, number) for k in finalists for number in finalists[k]}, hurried)
        for position, (best, *rivals) in finalists.items():
            stop_point()
            if position in self.errors:
                continue
            (group, own), winner = measured[position, best], self._candidate((position, best))
            try:
                if not own.is_finite or winner.trend.energy == np.inf:
                    raise DivergedError(
                        f"the weights overflowed by step {self.step}; lower optimizer.learning_rate"
                    )
                group = group.only({(position, best): winner.task})
                others = [found for number in rivals if (found := measured[position, number][1]).is_finite]
                assessment = self._assess(group, own, others, may_go_on[position], hurried)
                if not (may_go_on[position] and assessment.needs_steps):
                    self._accept(group, assessment)
            except MetaVMCError as error:
                self.errors[position] = error

    def _final_sweeps(self, hurried: bool) -> int:
        if self.out_of_time():
            return _FEWEST_SWEEPS
        usual = min(128, max(32, 0 if hurried else self.step // 2))
        return unless_auto(self._spec.quantum.final_sweeps) or usual

    def _measure(self, slots: set[Slot], hurried: bool) -> dict[Slot, tuple["_Group", Measured]]:
        settings, measured = self._spec.quantum, dict[Slot, tuple[_Group, Measured]]()
        sweeps = self._final_sweeps(hurried)
        for group in self._groups:
            if tasks := {slot: self._candidate(slot).task for slot in group.slots if slot in slots}:
                copy = group.only(tasks)
                try:
                    results = measure(copy.batch.chains, copy.batch.average, settings.observables, sweeps)
                except MetaVMCError as error:
                    self.errors |= {position: error for position, _ in tasks}
                    continue
                measured |= {slot: (copy, found) for slot, found in zip(tasks, results, strict=True)}
        return measured

    def _has_exact(self, position: int, hurried: bool) -> bool:
        asked, most = self._spec.quantum.exact, _QUICK_SPINS if hurried else AUTO_EXACT_SPINS
        if asked and hurried and self.out_of_time():
            asked = "auto"
        return self.pools[position].model.n <= most if asked == "auto" else asked

    def _assess(
        self, group: "_Group", measured: Measured, rivals: list[Measured], may_go_on: bool, hurried: bool
    ) -> Assessment:
        position, pool = group.slots[0][0], self.pools[group.slots[0][0]]
        if not self._has_exact(position, hurried):
            # A job whose steps are fixed gets checks of about their cost.
            is_free = self._spec.steps == self._spec.quantum.final_sweeps == "auto"
            duration = _LONGEST_PROJECTION if is_free else 4 * self._final_sweeps(hurried)
            return by_projection(
                pool,
                group.batch,
                measured,
                rivals,
                may_go_on=may_go_on,
                duration=duration,
                out_of_time=self.out_of_time,
            )
        if position not in self._exact:
            traceless = pool.model.problem.model_copy(update={"offset": 0.0})
            lowest = ground_energy(traceless, unless_auto(self._spec.quantum.magnetization))
            self._exact[position] = lowest / pool.model.unit
        on_target = self._on_target(self._candidate(group.slots[0]))
        may_refine = self._spec.steps == "auto" and not hurried and not on_target
        return beside_exact(pool, group.batch, measured, self._exact[position], may_refine)

    def _accept(self, group: "_Group", assessment: Assessment) -> None:
        position = group.slots[0][0]
        report = Report(self.pools[position], assessment)
        notes = self._ignored() + [CARRIED_OVER] * (position in self._carried)
        self.fields[position] = report.fields(notes) | {"steps": self.step}
        curve = group.batch.in_units(group.history)[:, :, 0]
        self.curves[position] = np.column_stack([curve, (report.energy.mean, report.energy.error)])
        self.weights[position] = group.batch.chains.stored(group.batch.average, 0)

    def _ignored(self) -> list[str]:
        given = {"keep": self._spec.keep > 1, "initial_solutions": self._spec.initial_solutions}
        return [f"`{name}` is ignored: a ground state has no solutions." for name in given if given[name]]

    def state(self) -> Arrays:
        trends = [astuple(candidate.trend) for candidate in self.candidates()]
        ended = {
            "step": self.step,
            "must_judge": self._must_judge,
            "fields": self.fields,
            "errors": {k: str(e) for k, e in self.errors.items()},
        }
        arrays = {"ended": np.frombuffer(to_json(ended), np.uint8), "trends": np.array(trends)}
        for number, group in enumerate(self._groups):
            own = {"history": group.history, "seats": np.array(group.slots)}
            own |= group.batch.state() if group.has_begun else {}
            arrays |= nested(f"groups/{number}", own)
        for position, weights in self.weights.items():
            arrays |= nested(f"weights/{position}", weights) | {f"curves/{position}": self.curves[position]}
        for position, weights in self._carried.items():
            arrays |= nested(f"carried/{position}", weights)
        return arrays

    def restore(self, state: Arrays) -> None:
        """Go on from the `state` of a solver that was built from the same arguments."""
        ended = json.loads(state["ended"].tobytes())
        self.fields = {int(key): fields for key, fields in ended["fields"].items()}
        self.errors = {int(key): MetaVMCError(message) for key, message in ended["errors"].items()}
        self.weights = {position: within(f"weights/{position}", state) for position in self.fields}
        self.curves = {position: state[f"curves/{position}"] for position in self.fields}
        if "trends" in state:
            self._carry_over({k: own for k in self.pools if (own := within(f"carried/{k}", state))})
            self._restore_groups(state, ended["step"])
            self._must_judge = ended.get("must_judge", False)
        else:
            self._carry_over(best_networks(state, self.pools))

    def _carry_over(self, networks: dict[int, Arrays]) -> None:
        self._carried = networks
        for position, weights in networks.items():
            self.pools[position].go_on_from(TunedStart(weights))

    def _restore_groups(self, state: Arrays, step: int) -> None:
        for candidate, row in zip(self.candidates(), state["trends"].tolist(), strict=True):
            candidate.trend = Trend(*row)
        self.step, self._groups = step, []
        while own := within(f"groups/{len(self._groups)}", state):
            group = self._begin([(position, number) for position, number in own.pop("seats").tolist()])
            group.history = own.pop("history")
            if own:
                group.batch.restore(own)
            self._groups.append(group)


@dataclass(eq=False)
class _Group:
    slots: list[Slot]
    begin: Callable[[], Batch]
    history: np.ndarray
    """The mean and the variance of the energy, shaped (2, step, slot)."""
    work: int
    """Of one step."""

    @cached_property
    def batch(self) -> Batch:
        """Made on first use, so that a sector that is never tried takes no time or memory."""
        return self.begin()

    @property
    def has_begun(self) -> bool:
        return "batch" in vars(self)

    @property
    def steps(self) -> int:
        return int(self.history.shape[1])

    def only(self, tasks: dict[Slot, QuantumTask]) -> "_Group":
        """A copy with some of the networks, which go on with these tasks."""
        columns = [self.slots.index(slot) for slot in tasks]
        batch = self.batch.only(columns, list(tasks.values()))
        copy = _Group(list(tasks), lambda: batch, self.history[:, :, columns], batch.work)
        copy.batch = batch
        return copy
