"""The final measurement of a problem's lowest networks, and the assessment of the lowest."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field

from metavmc.engine.problems.pauli.exact import ground_energy
from metavmc.engine.quantum.assessment import Assessment, assess_by_projection, assess_exactly
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.candidates import CandidatePool, Slot
from metavmc.engine.quantum.measurement import Measurement, measure
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.vmc.driver import VmcDriver
from metavmc.errors import DivergedError, MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.quantum import AUTO_EXACT_SPINS

_LONGEST_PROJECTION = 1024
"""In imaginary time."""
_FEWEST_SWEEPS, _USUAL_SWEEPS, _MOST_SWEEPS = 8, 32, 128
_MEASURING_WORK = 3e11
"""A network whose usual sweeps would cost more than this gets fewer, unless its tuning took long too."""
_FEW_CHAINS, _LOOSE_TOLERANCE = 32, 1e-3
"""At this V-score, so many chains measure the energy about as well as the network has it."""
_QUICK_SPINS = 10
"""Diagonalising this many takes no time to speak of."""


@dataclass(frozen=True)
class Conclusion:
    slot: Slot
    assessment: Assessment
    batch: QuantumBatch
    """A batch of just this network."""


@dataclass
class Assessor:
    """A `hurried` call, at a time limit or a cancel, takes fewer sweeps and diagonalises less."""

    pools: Mapping[int, CandidatePool]
    driver: VmcDriver[Slot, QuantumBatch]
    spec: FineTune
    out_of_time: Callable[[], bool] = lambda: False
    """Once it is true, the checks that take long are left out."""
    _exact: dict[int, float] = field(default_factory=dict)

    def conclusions(
        self, running: Mapping[int, list[int]], may_go_on: Container[int], hurried: bool
    ) -> Iterator[tuple[int, Conclusion | MetaVMCError]]:
        """For each problem, from copies of its running networks, so that those in `may_go_on` can."""
        finalists = {k: self._finalists(k, numbers, hurried) for k, numbers in running.items()}
        slots = [(k, number) for k in finalists for number in finalists[k]]
        measured, failures = self._measure(slots, hurried)
        yield from failures.items()
        for position, (best, *others) in finalists.items():
            stop_point()
            if position in failures:
                continue
            slot, winner = (position, best), self.pools[position].candidates[best]
            batch, column, own = measured[slot]
            try:
                if not own.is_finite or winner.trend.energy == float("inf"):
                    raise DivergedError(
                        f"the weights overflowed by step {self.driver.step}; lower optimizer.learning_rate"
                    )
                batch = batch.only([column], [winner.task])
                rivals = [found for number in others if (found := measured[position, number][2]).is_finite]
                assessment = self._assess(slot, batch, own, rivals, position in may_go_on, hurried)
                yield position, Conclusion(slot, assessment, batch)
            except MetaVMCError as error:
                yield position, error

    def _finalists(self, position: int, running: list[int], hurried: bool) -> list[int]:
        """The leader comes first. Its rivals matter only to the projection."""
        finalists = self.pools[position].finalists(running)
        return finalists[:1] if self._has_exact(position, hurried) or self.out_of_time() else finalists

    def _sweeps(self, batch: QuantumBatch, hurried: bool) -> int:
        if self.out_of_time():
            return _FEWEST_SWEEPS
        affordable = _MEASURING_WORK / batch.chains.tasks[0].work(batch.chains.samples)
        usual = max(_FEWEST_SWEEPS, min(_USUAL_SWEEPS, int(affordable)), 0 if hurried else batch.step // 2)
        return unless_auto(self.spec.quantum.final_sweeps) or min(_MOST_SWEEPS, usual)

    def _measure(
        self, slots: list[Slot], hurried: bool
    ) -> tuple[dict[Slot, tuple[QuantumBatch, int, Measurement]], dict[int, MetaVMCError]]:
        """Each network's batch, column in it and measurement; and the errors, by problem."""
        measured, failures = dict[Slot, tuple[QuantumBatch, int, Measurement]](), dict[int, MetaVMCError]()
        tasks = {(k, number): self.pools[k].candidates[number].task for k, number in slots}
        for group in self.driver.copies(tasks):
            batch, observables = self.driver.batch(group), self.spec.quantum.observables
            if all(map(self._needs_few_chains, group.tasks)):
                batch = batch.only(range(len(group.tasks)), batch.chains.tasks, _FEW_CHAINS)
            try:
                results = measure(batch.chains, batch.average, observables, self._sweeps(batch, hurried))
            except MetaVMCError as error:
                failures |= {position: error for position, _ in group.tasks}
                continue
            measured |= {slot: (batch, column, results[column]) for column, slot in enumerate(group.tasks)}
        return measured, failures

    def _needs_few_chains(self, slot: Slot) -> bool:
        """A trained network's checks cost more than its steps. Spin flip fixes the noisiest observables."""
        spec, candidate = self.spec, self.pools[slot[0]].candidates[slot[1]]
        is_free = spec.samples == spec.steps == "auto" and not spec.quantum.observables
        is_loose = is_free and spec.quantum.tolerance >= _LOOSE_TOLERANCE
        return is_loose and candidate.start.is_whole and candidate.task.network.spin_flip

    def _has_exact(self, position: int, hurried: bool) -> bool:
        asked, most = self.spec.quantum.exact, _QUICK_SPINS if hurried else AUTO_EXACT_SPINS
        if asked and hurried and self.out_of_time():
            asked = "auto"
        return self.pools[position].model.n <= most if asked == "auto" else asked

    def _assess(
        self,
        slot: Slot,
        batch: QuantumBatch,
        measured: Measurement,
        rivals: list[Measurement],
        may_go_on: bool,
        hurried: bool,
    ) -> Assessment:
        spec, (position, number) = self.spec, slot
        pool = self.pools[position]
        if not self._has_exact(position, hurried):
            # A job whose steps are fixed gets checks of about their cost.
            is_auto = spec.steps == spec.quantum.final_sweeps == "auto"
            duration = _LONGEST_PROJECTION if is_auto else 4 * self._sweeps(batch, hurried)
            return assess_by_projection(
                pool,
                batch,
                measured,
                rivals,
                may_go_on=may_go_on,
                duration=duration,
                out_of_time=self.out_of_time,
            )
        if position not in self._exact:
            traceless = pool.model.problem.model_copy(update={"offset": 0.0})
            lowest = ground_energy(traceless, unless_auto(spec.quantum.magnetization))
            self._exact[position] = lowest / pool.model.unit
        may_refine = (
            spec.steps == "auto"
            and not hurried
            and not pool.candidates[number].reaches(spec.target_of(position))
        )
        return assess_exactly(pool, batch, measured, self._exact[position], may_refine)
