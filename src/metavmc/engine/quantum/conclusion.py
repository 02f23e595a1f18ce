"""Measuring a problem's finalists, and judging the lowest."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from metavmc.engine.problems.pauli.exact import ground_energy
from metavmc.engine.quantum.assessment import Assessment, beside_exact, by_projection
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.candidates import CandidatePool, Slot
from metavmc.engine.quantum.measurement import Measured, measure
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
_QUICK_SPINS = 10
"""Diagonalising this many takes no time to speak of."""


@dataclass(frozen=True)
class Conclusion:
    slot: Slot
    assessment: Assessment
    batch: QuantumBatch
    """It holds the one network."""


@dataclass
class Examiner:
    pools: Mapping[int, CandidatePool]
    driver: VmcDriver[Slot, QuantumBatch]
    spec: FineTune
    out_of_time: Callable[[], bool] = lambda: False
    """Once it is true, the checks that take long are left out."""
    _exact: dict[int, float] = field(default_factory=dict)

    def conclusions(
        self, running: Mapping[int, list[int]], may_go_on: Mapping[int, bool], hurried: bool
    ) -> Iterator[tuple[int, Conclusion | MetaVMCError]]:
        """For each problem, from copies of its running networks."""
        finalists = {
            position: self.pools[position].finalists(numbers)[
                : 1 if self._has_exact(position, hurried) or self.out_of_time() else None
            ]
            for position, numbers in running.items()
        }
        measured, failures = self._measure(
            [(k, number) for k in finalists for number in finalists[k]], hurried
        )
        yield from failures.items()
        for position, (best, *rivals) in finalists.items():
            stop_point()
            if position in failures:
                continue
            (batch, column, own), winner = measured[position, best], self.pools[position].candidates[best]
            try:
                if not own.is_finite or winner.trend.energy == float("inf"):
                    raise DivergedError(
                        f"the weights overflowed by step {self.driver.step}; lower optimizer.learning_rate"
                    )
                batch = batch.only([column], [winner.task])
                others = [found for number in rivals if (found := measured[position, number][2]).is_finite]
                assessment = self._assess((position, best), batch, own, others, may_go_on[position], hurried)
                yield position, Conclusion((position, best), assessment, batch)
            except MetaVMCError as error:
                yield position, error

    def _sweeps(self, batch: QuantumBatch, hurried: bool) -> int:
        if self.out_of_time():
            return _FEWEST_SWEEPS
        affordable = _MEASURING_WORK / batch.chains.tasks[0].work(batch.chains.samples)
        usual = max(_FEWEST_SWEEPS, min(_USUAL_SWEEPS, int(affordable)), 0 if hurried else batch.step // 2)
        return unless_auto(self.spec.quantum.final_sweeps) or min(_MOST_SWEEPS, usual)

    def _measure(
        self, slots: list[Slot], hurried: bool
    ) -> tuple[dict[Slot, tuple[QuantumBatch, int, Measured]], dict[int, MetaVMCError]]:
        measured, failures = dict[Slot, tuple[QuantumBatch, int, Measured]](), dict[int, MetaVMCError]()
        for group in self.driver.copies(
            {(k, number): self.pools[k].candidates[number].task for k, number in slots}
        ):
            batch, observables = self.driver.batch(group), self.spec.quantum.observables
            try:
                results = measure(batch.chains, batch.average, observables, self._sweeps(batch, hurried))
            except MetaVMCError as error:
                failures |= {position: error for position, _ in group.tasks}
                continue
            measured |= {slot: (batch, column, results[column]) for column, slot in enumerate(group.tasks)}
        return measured, failures

    def _has_exact(self, position: int, hurried: bool) -> bool:
        asked, most = self.spec.quantum.exact, _QUICK_SPINS if hurried else AUTO_EXACT_SPINS
        if asked and hurried and self.out_of_time():
            asked = "auto"
        return self.pools[position].model.n <= most if asked == "auto" else asked

    def _assess(
        self,
        slot: Slot,
        batch: QuantumBatch,
        measured: Measured,
        rivals: list[Measured],
        may_go_on: bool,
        hurried: bool,
    ) -> Assessment:
        spec, (position, number) = self.spec, slot
        pool = self.pools[position]
        if not self._has_exact(position, hurried):
            # A job whose steps are fixed gets checks of about their cost.
            is_free = spec.steps == spec.quantum.final_sweeps == "auto"
            duration = _LONGEST_PROJECTION if is_free else 4 * self._sweeps(batch, hurried)
            return by_projection(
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
        may_refine = spec.steps == "auto" and not hurried and not pool.candidates[number].reaches(spec.target)
        return beside_exact(pool, batch, measured, self._exact[position], may_refine)
