"""Ground states of many Pauli problems at once, in steps that can be watched, saved and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.batches import QuantumBatch, in_units
from metavmc.engine.quantum.candidates import Candidate, CandidatePool, Escalation, Slot
from metavmc.engine.quantum.conclusion import Conclusion, Examiner
from metavmc.engine.quantum.escalation import Allowance, stronger_network
from metavmc.engine.quantum.observables import Reals
from metavmc.engine.quantum.reports import Report
from metavmc.engine.quantum.states import TunedStart
from metavmc.engine.quantum.stopping import LAST_RBM_STEP, Trend, next_milestone
from metavmc.engine.quantum.verdict import V_SCORE
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.driver import Group, VmcDriver
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto

CARRIED_OVER = "An earlier version began this problem. Its best network was kept, and the steps began again."

_BATCH_SHARE = 8
"""A CPU is fastest on batches this many times smaller than the usual, which stay near its cache."""
_BURST_WORK = 1e10
"""Between two looks at the context: some tens of milliseconds."""
_RBM_WORK, _STRONGER_WORK = 5e12, 3e13
"""What `steps: auto` may spend on one network: about a minute of one core, and ten for a stronger one."""


@dataclass
class GroundState:
    fields: dict[str, Any]
    """Of the problem's result."""
    weights: Arrays
    curve: Reals
    """The winner's mean and error in the user's units, shaped (2, steps + 1)."""


@dataclass
class GroundStatesState:
    found: dict[int, GroundState] = field(default_factory=dict)
    """A problem that has moved to a stronger network keeps the RBM's result until that one is better."""
    carried: dict[int, Arrays] = field(default_factory=dict)
    """The networks that an earlier version left."""
    must_judge: bool = False
    """Whether the networks have reached a step at which problems may end."""
    work: float = 0.0
    """Of all steps so far."""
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
    """Every problem stops at a step of its own, so that company changes no result."""

    def __init__(
        self,
        pools: Mapping[int, CandidatePool],
        spec: FineTune,
        backend: Backend,
        saved: GroundStatesState | None = None,
    ) -> None:
        self.pools, self._spec, self._state = pools, spec, saved or GroundStatesState()
        self.found, self.errors = (
            self._state.found,
            {k: MetaVMCError(e) for k, e in self._state.errors.items()},
        )
        most_bytes = backend.batch_bytes // (1 if backend.is_accelerator else _BATCH_SHARE)
        options = (
            unless_auto(spec.samples),
            unless_auto(spec.optimizer),
            backend,
            most_bytes,
            self._state.step,
        )
        self._driver = VmcDriver[Slot, QuantumBatch](QuantumBatch, *options)
        self._ended: set[Slot] = set()
        """Networks that are no longer running, though the driver may still hold them."""
        self.examiner = Examiner(pools, self._driver, spec)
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

    def running(self) -> dict[int, list[int]]:
        """For each open problem, the candidates that go on."""
        numbers: dict[int, list[int]] = {}
        for position, number in sorted(
            {slot for group in self._driver.groups for slot in group.tasks} - self._ended
        ):
            numbers.setdefault(position, []).append(number)
        return numbers

    @property
    def step(self) -> int:
        return self._driver.step

    @property
    def work(self) -> int:
        """Of one step."""
        return self._driver.work

    @property
    def done(self) -> bool:
        return not self._driver.groups

    @property
    def fraction(self) -> float:
        ended, goal = (
            1 - len(self.running()) / len(self.pools),
            unless_auto(self._spec.steps) or LAST_RBM_STEP,
        )
        return ended + (1 - ended) * min(1, self.step / goal)

    @property
    def may_converge(self) -> bool:
        """Whether a stronger network, on a problem without signs, has a V-score that allows that."""
        pools = [(self.pools[position], own) for position, own in self.running().items()]
        return any(
            pool.leading_v_score(own) <= V_SCORE
            for pool, own in pools
            if not pool.signed and pool.leader(own).task.network.name != "rbm"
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
        firsts, first, work = {self.pools[k].first_step for k in self.running()}, self.step, self.work
        due = min(self.step + self.steps_left, *(own + next_milestone(first - own) for own in firsts))
        if self._spec.target is not None:
            due = min(due, first // 5 * 5 + 5)
        if count := int(min(due - first, most, max(1, _BURST_WORK // work))):
            for slot, rows in self._driver.advance(count, self._first_tries(is_late)):
                candidate = self._candidate(slot)
                candidate.history = np.concatenate([candidate.history, rows], 1)
        self._state.must_judge = self.step == due
        self._state.work += work * (self.step - first)
        return self._rows(self.step - first)

    def _first_tries(self, is_late: Callable[[], bool]) -> Callable[[Group[Slot, QuantumBatch]], bool]:
        """If the first step takes too long, less likely sectors stay untried, and the verdict says so."""
        served: set[int] = set()

        def is_wanted(group: Group[Slot, QuantumBatch]) -> bool:
            positions = {position for position, _ in group.tasks}
            is_spare = not self.step and positions <= served
            served.update(positions)
            return not (is_spare and is_late())

        return is_wanted

    def _curve(self, candidate: Candidate, count: int) -> Reals:
        rows = candidate.history[:, candidate.history.shape[1] - count :]
        return in_units(candidate.task, rows, self._driver.samples_of(candidate.task))

    def _rows(self, count: int) -> list[dict[str, float]]:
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

    def _update_trends(self, groups: list[Group[Slot, QuantumBatch]]) -> None:
        for group in groups:
            candidates, batch = [self._candidate(slot) for slot in group.tasks], self._driver.batch(group)
            if batch.step:
                histories = [each.recent_history() for each in candidates]
            elif candidates[0].trend.steps:
                continue  # A look moves the chains, so it is not repeated after a stop.
            else:
                histories = [*np.moveaxis(batch.look(), 2, 0)]
            for candidate, history in zip(candidates, histories, strict=True):
                candidate.trend = Trend.of(history, batch.chains.samples)

    def _judge(self) -> None:
        """Drop the networks that cannot win, and end or escalate the problems whose leader has stopped."""
        running, may_go_on = self.running(), dict[int, bool]()
        at_once = not self.step and {
            k for k in running if not self.steps_left or self.pools[k].may_need_no_steps
        }
        due = at_once or {k for k in running if self.step > self.pools[k].first_step}
        self._update_trends([group for group in self._driver.groups if any(k in due for k, _ in group.tasks)])
        stronger, is_free = dict[int, str | None](), self._spec.steps == "auto"
        for position in sorted(due):
            pool, progress = self.pools[position], "tuning"
            if pool.is_at_milestone(self.step):
                running[position] = pool.survivors(running[position], self.step)
            leader = pool.leader(running[position])
            if is_free and pool.is_at_milestone(self.step):
                is_spent = self._is_spent(leader, self.step - pool.first_step)
                progress = "plateau" if is_spent else pool.progress(running[position], self.step)
            must_end = (
                not self.steps_left or leader.reaches(self._spec.target) or leader.trend.energy == np.inf
            )
            if is_free and not must_end and self.step:
                is_over = progress != "tuning" and pool.settings.network != "auto"
                stronger[position] = self._stronger(position, running, has_ended=is_over)
            if must_end or progress != "tuning" or stronger.get(position):
                may_go_on[position] = not must_end and progress == "tolerance" and not stronger.get(position)
        for position in list(may_go_on):
            # An RBM that only scouted for the network that the job names gives no result.
            if (name := stronger.get(position)) and self.pools[position].settings.network == name:
                self._escalate(position, running, name)
                del may_go_on[position]
        ending = {position: running[position] for position in may_go_on}
        for position, concluded in self.examiner.conclusions(ending, may_go_on, hurried=False):
            name = None
            if isinstance(concluded, Conclusion):
                if may_go_on[position] and concluded.assessment.needs_steps:
                    continue
                if position in stronger and concluded.assessment.needs_accuracy:
                    name = stronger[position] or self._stronger(position, running, has_ended=True)
            self._accept(position, concluded)
            if name:
                self._escalate(position, running, name)
            else:
                self._end(position, running)
        self._keep(running)

    def _is_spent(self, leader: Candidate, steps: int) -> bool:
        work = steps * leader.task.work(self._driver.samples_of(leader.task))
        if leader.task.network.name == "rbm":
            return steps >= LAST_RBM_STEP or work >= _RBM_WORK
        return not self.time_used and (steps >= LAST_RBM_STEP or work >= _STRONGER_WORK)

    def _stronger(self, position: int, running: dict[int, list[int]], has_ended: bool) -> str | None:
        allowance = None
        if self.time_used and (used := self.time_used()) > 0:
            allowance = Allowance(used, self._state.work * (1 - used) / used / len(running))
        return stronger_network(self.pools[position], running[position], self.step, has_ended, allowance)

    def _escalate(self, position: int, running: dict[int, list[int]], name: str) -> None:
        pool = self.pools[position]
        escalation = Escalation(self.step, name, pool.sector_leaders(running[position]))
        self._end(position, running)
        running[position] = pool.escalate(escalation)
        self._add([(position, number) for number in running[position]])

    def _end(self, position: int, running: dict[int, list[int]]) -> None:
        """At once, since the next problem's checks may be stopped."""
        del running[position]
        self._ended |= {(position, number) for number in range(len(self.pools[position].candidates))}

    def _keep(self, running: dict[int, list[int]]) -> None:
        slots = [(position, number) for position, numbers in running.items() for number in numbers]
        self._driver.keep({slot: self._candidate(slot).task_at(self.step) for slot in slots})

    def finish(self) -> None:
        """End every open problem where it stands, with a short measurement."""
        # A stronger network that has taken no step cannot beat the RBM's result.
        self._keep(
            {
                k: own
                for k, own in self.running().items()
                if k not in self.found or self.step > self.pools[k].first_step
            }
        )
        self._driver.groups = list(filter(self._first_tries(lambda: True), self._driver.groups))
        self._update_trends(self._driver.groups)
        running = self.running()
        for position, concluded in self.examiner.conclusions(
            dict(running), dict.fromkeys(running, False), True
        ):
            self._accept(position, concluded)
            self._end(position, running)
        self._keep(running)

    def _accept(self, position: int, concluded: Conclusion | MetaVMCError) -> None:
        earlier = self.found.get(position)
        if isinstance(concluded, MetaVMCError):
            if not earlier:
                self.errors[position] = concluded
            return
        report, batch = Report(self.pools[position], concluded.assessment, self._spec), concluded.batch
        if earlier and earlier.fields["value"] < report.energy.mean and concluded.assessment.doubts:
            return
        given = {"keep": self._spec.keep > 1, "initial_solutions": self._spec.initial_solutions}
        notes = [f"`{name}` is ignored: a ground state has no solutions." for name in given if given[name]]
        fields = report.fields(notes + [CARRIED_OVER] * (position in self._state.carried)) | {
            "steps": self.step
        }
        curve = self._curve(self._candidate(concluded.slot), self.step)
        curve = np.column_stack([curve, (report.energy.mean, report.energy.error)])
        self.found[position] = GroundState(fields, batch.chains.stored(batch.average, 0), curve)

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
            self._driver.resume(Group(dict(tasks), self._candidate(slots[0]).start, step), batch)
