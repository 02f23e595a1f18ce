"""Ground states of many Pauli problems at once, in steps that can be watched, saved and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.batches import QuantumBatch, in_units
from metavmc.engine.quantum.candidates import Candidate, CandidatePool, Escalation, Slot
from metavmc.engine.quantum.conclusion import Assessor, Conclusion
from metavmc.engine.quantum.escalation import TimeLeft, stronger_network
from metavmc.engine.quantum.reports import Report
from metavmc.engine.quantum.states import TunedStart
from metavmc.engine.quantum.stopping import LAST_RBM_STEP, Progress, Trend, next_milestone
from metavmc.engine.quantum.verdict import V_SCORE
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.driver import TaskGroup, VmcDriver
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto

CARRIED_OVER = "An earlier version began this problem. Its best network was kept, and the steps began again."

_BATCH_SHARE = 8
"""A CPU is fastest on batches this many times smaller than the usual, which stay near its cache."""
_BURST_WORK = 1e10
"""The work of one `advance`, after which the job can pause: some tens of milliseconds."""
_RBM_WORK, _STRONGER_WORK = 5e12, 3e13
"""What `steps: auto` may spend on one network: about a minute of one core, and ten for a stronger one."""

Running = dict[int, list[int]]
"""For each open problem, the numbers of the candidates that go on."""


@dataclass(frozen=True)
class _Stop:
    """A problem stops for a measurement. This says what may follow it, other than the end."""

    may_go_on: bool = False
    """More steps of the same networks."""
    may_escalate: bool = False
    successor: str | None = None
    """The stronger network, if it has been chosen already."""


@dataclass
class GroundState:
    fields: dict[str, Any]
    """The fields of the problem's result."""
    weights: Arrays
    curve: Reals
    """The winner's mean and error in the user's units, shaped (2, steps + 1)."""


@dataclass
class GroundStatesState:
    found: dict[int, GroundState] = field(default_factory=dict)
    """A problem that has moved to a stronger network keeps the RBM's result until that one is better."""
    carried: dict[int, Arrays] = field(default_factory=dict)
    """The networks from a checkpoint of the first release."""
    must_judge: bool = False
    """Whether the networks have reached a step at which problems may end."""
    work: float = 0.0
    """The multiplications of all steps so far."""
    # The rest is filled in for a checkpoint.
    step: int = 0
    errors: dict[int, str] = field(default_factory=dict)
    escalations: dict[int, Escalation] = field(default_factory=dict)
    trends: dict[int, list[Trend]] = field(default_factory=dict)
    groups: list[tuple[list[Slot], int, Reals, Arrays]] = field(default_factory=list)
    """Each group's slots, step, histories and batch."""


def mean_row(means: Reals, errors: Reals) -> dict[str, float]:
    """The metric row of several problems."""
    if not (known := np.isfinite(means + errors)).any():
        return {}
    return {"mean": means[known].mean(), "error": np.sqrt(np.square(errors[known]).sum()) / known.sum()}


class GroundStates:
    """Every problem stops at a step of its own, so that its result does not depend on the others.

    A problem's `position` is its index in the job, and a candidate's `number` is its place in the pool.
    """

    def __init__(
        self,
        pools: Mapping[int, CandidatePool],
        spec: FineTune,
        backend: Backend,
        saved: GroundStatesState | None = None,
    ) -> None:
        self.pools, self._spec, self._state = pools, spec, saved or GroundStatesState()
        self.found = self._state.found
        self.errors = {position: MetaVMCError(text) for position, text in self._state.errors.items()}
        most_bytes = backend.batch_bytes // (1 if backend.is_accelerator else _BATCH_SHARE)
        samples, optimizer = unless_auto(spec.samples), unless_auto(spec.optimizer)
        self._driver = VmcDriver[Slot, QuantumBatch](
            QuantumBatch, samples, optimizer, backend, most_bytes, self._state.step
        )
        self._ended: set[Slot] = set()
        """Networks that are no longer running, though the driver may still hold them."""
        self.assessor = Assessor(pools, self._driver, spec)
        self.time_used: Callable[[], float] | None = None
        """The share of the time for tuning that is gone, if there is a limit."""
        for position, weights in self._state.carried.items():
            pools[position].go_on_from(TunedStart(weights))
        if self._state.trends:
            self._restore(self._state)
        else:
            unsolved = sorted(set(pools).difference(self.found, self.errors))
            self._add([(k, number) for k in unsolved for number in range(len(pools[k].candidates))])
            self._state.must_judge = any(pool.may_need_no_steps for pool in pools.values())

    def _candidate(self, slot: Slot) -> Candidate:
        return self.pools[slot[0]].candidates[slot[1]]

    def _add(self, slots: list[Slot]) -> None:
        candidates = {slot: self._candidate(slot) for slot in slots}
        self._driver.add({slot: (each.task_at(self.step), each.start) for slot, each in candidates.items()})

    def candidates(self) -> list[Candidate]:
        """Those that are running."""
        return [self._candidate(slot) for group in self._driver.groups for slot in group.tasks]

    def running(self) -> Running:
        numbers: Running = {}
        slots = {slot for group in self._driver.groups for slot in group.tasks}
        for position, number in sorted(slots - self._ended):
            numbers.setdefault(position, []).append(number)
        return numbers

    @property
    def step(self) -> int:
        return self._driver.step

    @property
    def work(self) -> int:
        """The multiplications of one step."""
        return self._driver.work

    @property
    def done(self) -> bool:
        return not self._driver.groups

    @property
    def fraction(self) -> float:
        ended = 1 - len(self.running()) / len(self.pools)
        goal = unless_auto(self._spec.steps) or LAST_RBM_STEP
        return ended + (1 - ended) * min(1, self.step / goal)

    @property
    def may_converge(self) -> bool:
        """Whether a stronger network, on a sign-free problem, has a V-score low enough to converge."""
        pools = [(self.pools[position], numbers) for position, numbers in self.running().items()]
        return any(
            pool.leading_v_score(numbers) <= V_SCORE
            for pool, numbers in pools
            if not pool.signed and pool.leader(numbers).task.network.name != "rbm"
        )

    @property
    def steps_left(self) -> float:
        return np.inf if self._spec.steps == "auto" else self._spec.steps - self.step

    def advance(self, most: int = 200, is_late: Callable[[], bool] = lambda: False) -> list[dict[str, float]]:
        """End the problems that are due, or else take some steps. Give a metric row for each step."""
        if self._state.must_judge or not self.steps_left:
            self._judge()
            self._state.must_judge = False
            return []
        first, work, due = self.step, self.work, self._next_judgement()
        if count := int(min(due - first, most, max(1, _BURST_WORK // work))):
            for slot, rows in self._driver.advance(count, self._group_filter(is_late)):
                candidate = self._candidate(slot)
                candidate.history = np.concatenate([candidate.history, rows], 1)
        self._state.must_judge = self.step == due
        self._state.work += work * (self.step - first)
        return self._metric_rows(self.step - first)

    def _next_judgement(self) -> float:
        """The step of the next milestone of any problem, or the last step. A target is checked every 5."""
        first_steps = {self.pools[k].first_step for k in self.running()}
        milestones = (first + next_milestone(self.step - first) for first in first_steps)
        due = min(self.step + self.steps_left, *milestones)
        return due if self._spec.target is None else min(due, self.step // 5 * 5 + 5)

    def _group_filter(self, is_late: Callable[[], bool]) -> Callable[[TaskGroup[Slot, QuantumBatch]], bool]:
        """If the first step takes too long, less likely sectors stay untried, and the verdict says so."""
        served: set[int] = set()

        def is_wanted(group: TaskGroup[Slot, QuantumBatch]) -> bool:
            positions = {position for position, _ in group.tasks}
            is_spare = not self.step and positions <= served
            served.update(positions)
            return not (is_spare and is_late())

        return is_wanted

    def _curve(self, candidate: Candidate, count: int) -> Reals:
        rows = candidate.history[:, candidate.history.shape[1] - count :]
        return in_units(candidate.task, rows, self._driver.samples_of(candidate.task))

    def _metric_rows(self, count: int) -> list[dict[str, float]]:
        """Means over the problems, of each one's lowest network. One that has ended gives its result."""
        if not count:
            return []
        lowest = {position: found.curve[:, -1:].repeat(count, 1) for position, found in self.found.items()}
        for position, numbers in self.running().items():
            for number in numbers:
                curve = self._curve(self._candidate((position, number)), count)
                other = lowest.get(position, curve)
                lowest[position] = np.where(other[0] < curve[0], other, curve)
        return [mean_row(*row) for row in np.transpose([lowest[key] for key in sorted(lowest)], (2, 1, 0))]

    def _update_trends(self, groups: list[TaskGroup[Slot, QuantumBatch]]) -> None:
        for group in groups:
            candidates, batch = [self._candidate(slot) for slot in group.tasks], self._driver.batch(group)
            if batch.step:
                histories = [each.recent_history() for each in candidates]
            elif candidates[0].trend.steps:
                continue  # `look` moves the chains, so a resumed job must not repeat it.
            else:
                histories = [*np.moveaxis(batch.look(), 2, 0)]
            for candidate, history in zip(candidates, histories, strict=True):
                candidate.trend = Trend.of(history, batch.chains.samples)

    def _judge(self) -> None:
        """Drop the networks that cannot win, and end or escalate the problems whose leader has stopped."""
        running, stops = self.running(), dict[int, _Stop]()
        due = self._due_problems(running)
        self._update_trends([group for group in self._driver.groups if any(k in due for k, _ in group.tasks)])
        for position in sorted(due):
            if (pool := self.pools[position]).is_at_milestone(self.step):
                running[position] = pool.survivors(running[position], self.step)
            if stop := self._stop_of(position, running):
                stops[position] = stop
        for position, stop in list(stops.items()):
            # An RBM that only looked for the sector, for a network that the job names, gives no result.
            if stop.successor and stop.successor == self.pools[position].settings.network:
                self._escalate(position, running, stop.successor)
                del stops[position]
        self._conclude(stops, running)
        self._keep(running)

    def _due_problems(self, running: Running) -> set[int]:
        """Those whose networks have taken a step. At step 0, those that may end without one."""
        if self.step:
            return {k for k in running if self.step > self.pools[k].first_step}
        return {k for k in running if not self.steps_left or self.pools[k].may_need_no_steps}

    def _stop_of(self, position: int, running: Running) -> _Stop | None:
        """None while the problem's networks should take more steps."""
        pool, leader = self.pools[position], self.pools[position].leader(running[position])
        if (
            not self.steps_left
            or leader.reaches(self._spec.target_of(position))
            or leader.trend.energy == np.inf
        ):
            return _Stop()
        if self._spec.steps != "auto":
            return None
        progress, successor = self._progress(pool, running[position]), None
        if self.step:
            # With `network: auto`, it is the measurement that tells whether the RBM has ended unconverged.
            has_ended = progress != "tuning" and pool.settings.network != "auto"
            successor = self._stronger(position, running, has_ended)
        if progress == "tuning" and not successor:
            return None
        may_go_on = progress == "tolerance" and not successor
        return _Stop(may_go_on=may_go_on, may_escalate=self.step > 0, successor=successor)

    def _progress(self, pool: CandidatePool, numbers: list[int]) -> Progress:
        """A network that has used up its steps or its work counts as on a plateau."""
        if not pool.is_at_milestone(self.step):
            return "tuning"
        task, steps = pool.leader(numbers).task, self.step - pool.first_step
        is_rbm, work = task.network.name == "rbm", steps * task.work(self._driver.samples_of(task))
        is_used_up = steps >= LAST_RBM_STEP or work >= (_RBM_WORK if is_rbm else _STRONGER_WORK)
        if is_used_up and (is_rbm or not self.time_used):
            return "plateau"
        return pool.progress(numbers, self.step)

    def _conclude(self, stops: dict[int, _Stop], running: Running) -> None:
        """Measure the stopped problems. Each then goes on, moves to a stronger network, or ends."""
        stopped = {position: running[position] for position in stops}
        may_go_on = {position for position, stop in stops.items() if stop.may_go_on}
        for position, concluded in self.assessor.conclusions(stopped, may_go_on, hurried=False):
            stop, successor = stops[position], None
            if isinstance(concluded, Conclusion):
                if stop.may_go_on and concluded.assessment.needs_steps(
                    self._spec.quantum.tolerance, self.step > 0
                ):
                    continue
                if stop.may_escalate and concluded.assessment.needs_accuracy:
                    successor = stop.successor or self._stronger(position, running, has_ended=True)
            self._accept(position, concluded, is_cut_short=False)
            if successor:
                self._escalate(position, running, successor)
            else:
                self._end(position, running)

    def _stronger(self, position: int, running: Running, has_ended: bool) -> str | None:
        time_left = None
        if self.time_used and (used := self.time_used()) > 0:
            time_left = TimeLeft(used, self._state.work * (1 - used) / used / len(running))
        return stronger_network(self.pools[position], running[position], self.step, has_ended, time_left)

    def _escalate(self, position: int, running: Running, name: str) -> None:
        pool = self.pools[position]
        escalation = Escalation(self.step, name, pool.sector_leaders(running[position]))
        self._end(position, running)
        running[position] = pool.escalate(escalation)
        self._add([(position, number) for number in running[position]])

    def _end(self, position: int, running: Running) -> None:
        """Recorded at once, since the job may be interrupted in the next problem's checks."""
        del running[position]
        self._ended |= {(position, number) for number in range(len(self.pools[position].candidates))}

    def _keep(self, running: Running) -> None:
        slots = [(position, number) for position, numbers in running.items() for number in numbers]
        self._driver.keep({slot: self._candidate(slot).task_at(self.step) for slot in slots})

    def finish(self) -> None:
        """End every open problem where it stands, with a short measurement."""
        running = self.running()
        # A stronger network that has taken no step cannot beat the RBM's result.
        unstarted = {k for k in running if k in self.found and self.step <= self.pools[k].first_step}
        self._keep({k: numbers for k, numbers in running.items() if k not in unstarted})
        self._driver.groups = list(filter(self._group_filter(lambda: True), self._driver.groups))
        self._update_trends(self._driver.groups)
        running = self.running()
        for position, concluded in self.assessor.conclusions(dict(running), may_go_on=(), hurried=True):
            self._accept(position, concluded, is_cut_short=True)
            self._end(position, running)
        self._keep(running)

    def _accept(self, position: int, concluded: Conclusion | MetaVMCError, is_cut_short: bool) -> None:
        """Store the result, unless it is unconverged and an earlier network's was lower."""
        earlier = self.found.get(position)
        if isinstance(concluded, MetaVMCError):
            if not earlier:
                self.errors[position] = concluded
            return
        report = Report(self.pools[position], concluded.assessment, self._spec, is_cut_short)
        if earlier and earlier.fields["value"] < report.energy.mean and concluded.assessment.doubts:
            return
        given = {"keep": self._spec.keep > 1, "initial_solutions": self._spec.initial_solutions}
        notes = [f"`{name}` is ignored: a ground state has no solutions." for name in given if given[name]]
        if position in self._state.carried:
            notes.append(CARRIED_OVER)
        fields = report.fields(notes) | {"steps": self.step}
        curve = self._curve(self._candidate(concluded.slot), self.step)
        curve = np.column_stack([curve, (report.energy.mean, report.energy.error)])
        weights = concluded.batch.chains.stored(concluded.batch.average, 0)
        self.found[position] = GroundState(fields, weights, curve)

    def state(self) -> GroundStatesState:
        self._keep(self.running())
        groups = [
            (
                list(group.tasks),
                group.step,
                np.array([self._candidate(slot).history for slot in group.tasks]),
                group.batch.state() if group.batch else {},
            )
            for group in self._driver.groups
        ]
        return replace(
            self._state,
            step=self.step,
            errors={position: str(error) for position, error in self.errors.items()},
            escalations={k: pool.escalation for k, pool in self.pools.items() if pool.escalation},
            trends={k: [candidate.trend for candidate in pool.candidates] for k, pool in self.pools.items()},
            groups=groups,
        )

    def _restore(self, saved: GroundStatesState) -> None:
        for position, pool in self.pools.items():
            if escalation := saved.escalations.get(position):
                pool.escalate(escalation)
            for candidate, trend in zip(pool.candidates, saved.trends[position], strict=True):
                candidate.trend = trend
        for slots, step, histories, batch in saved.groups:
            for slot, history in zip(slots, histories, strict=True):
                self._candidate(slot).history = history
            tasks = {slot: self._candidate(slot).task_at(self.step) for slot in slots}
            self._driver.resume(TaskGroup(dict(tasks), self._candidate(slots[0]).start, step), batch)
