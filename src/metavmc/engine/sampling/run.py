"""One problem's run, from its starts to its verdict, in steps that can be saved and resumed.

The burn-in is a row of windows with equally many draws, each twice as long as the last. A window tunes
the ladder and measures the autocorrelation time. Every choice counts work, never seconds.
"""

import math
from collections.abc import Callable
from copy import deepcopy

import numpy as np
from numpy.random import Generator
from pydantic import BaseModel

from metavmc.engine.kernels.arrays import Reals, States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import LONG_SWEEP, Replicas, Sampler, sweep_cost
from metavmc.engine.mcmc.systems import Snapshots, System
from metavmc.engine.runtime.budget import Stopped, stopping_when
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.sampling.assessment import DrawAssessment, evidence_at
from metavmc.engine.sampling.ladder import first_ladder, tuned_ladder
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.starts import first_states
from metavmc.engine.sampling.verdict import FEWEST_TRIPS, SETTLINGS, stationarity
from metavmc.engine.sampling.wavefunction import Wavefunction, WavefunctionChains
from metavmc.spec.sampling import WINDOW, Kept, Plan, Sample

_BUDGET = 1e10
"""The work of an `effort` of 1. The next line has shares of it."""
_PILOT, _BURN_IN, _LAST_TRY, _NEGLIGIBLE = 0.08, 0.3, 0.4, 0.01
_STEP = 3e7
"""The work of one `advance`, after which the job can be stopped or saved."""
_RESOLVED = 8
"""The longest autocorrelation time, in draws, that a window can measure."""
_TAUS = 300
"""A chain of so many autocorrelation times passes R-hat with room to spare."""
_SHORT_LADDER = 40
_TUNINGS = 5
_COPIES_PER_SWEEP = 5


class RunState(BaseModel):
    """A run's choices and counters. Checkpoints store the fields by name."""

    tempering: bool
    windows: int = 0
    """The number of burn-in windows that these chains have finished."""
    unsettled: dict[int, int] = {}
    """By temperature, the sweeps of the longest window in which local chains had not settled."""
    tunings: int = 0
    drawing: bool = False
    spent: float = 0.0
    updates: int = 0


class SamplingRun:
    def __init__(
        self,
        spec: Sample,
        system: System,
        stream: Callable[[int], Generator],
        kept: Kept,
        saved: Checkpoint | None = None,
    ) -> None:
        """`stream` gives the problem's random stream for each of a few numbered uses."""
        self.spec, self.system, self._stream, self._kept = spec, system, stream, kept
        self._betas = np.sort(spec.betas or [0.0])
        self._budget = _BUDGET * spec.effort
        self.assessment: DrawAssessment | None = None
        """Set when the run has ended."""
        if saved:
            self._restore(saved)
        else:
            self._run_state = RunState(tempering=self._begins_tempered())
            self._begin()

    @property
    def is_drawing(self) -> bool:
        return self._run_state.drawing

    @property
    def fraction(self) -> float:
        """The share of the run that is done, roughly."""
        if self.is_drawing:
            return _BURN_IN + (1 - _BURN_IN) * self.recording.swept / self.recording.sweeps
        if self.spec.burn_in != "auto":
            return _BURN_IN * self.sampler.sweeps / self.spec.burn_in
        return min(_BURN_IN, self._run_state.spent / self._budget)

    def advance(self, threads: int = 1) -> None:
        sampler, recording, run_state = self.sampler, self.recording, self._run_state
        sampler.threads, before = threads, sampler.sweeps
        run_state.spent += self._sweep_or_undo() if self.has_long_steps else recording.advance(_STEP)
        run_state.updates += (sampler.sweeps - before) * len(sampler.betas) * self.spec.width * self.system.n
        if recording.drawn == recording.draws:
            with stopping_when(None):
                self._conclude() if run_state.drawing else self._end_window()

    @property
    def has_long_steps(self) -> bool:
        """Whether one sweep is long, and far longer than copying the states. Only then may it be stopped."""
        return self.sampler.cost > max(LONG_SWEEP, _COPIES_PER_SWEEP * self.sampler.states.nbytes)

    def _sweep_or_undo(self) -> float:
        before = deepcopy(self.sampler.state())
        try:
            return self.recording.advance(0)
        except Stopped:
            self.sampler.restore(before)  # This too may stop, once all that a checkpoint holds is back.
            raise

    def _first_ladder(self) -> Reals:
        return self._betas if self.spec.ladder == "betas" else first_ladder(self.system, self._betas)

    def _tempering_cost(self) -> tuple[int, float]:
        """The rungs, and the least work in which they would give enough round trips."""
        rungs = len(self._first_ladder())
        sweeps = max(4 * WINDOW, rungs * (rungs + 8 * FEWEST_TRIPS))
        if self.spec.thin != "auto":
            sweeps = max(sweeps, self.spec.draws * self.spec.thin)
        blocks = rungs * self.spec.width // LANES
        return rungs, max(sweeps, self.spec.draws) * sweep_cost(self.system, blocks, tempering=True)

    def _begins_tempered(self) -> bool:
        """A cheap ladder is always worth having: it crosses barriers, and gives the free energy."""
        if self.spec.method != "auto" or self.spec.state:
            return self.spec.method == "parallel_tempering"
        rungs, cost = self._tempering_cost()
        return rungs <= _SHORT_LADDER + len(self._betas) and cost <= _PILOT * self._budget

    def _sampler(self, betas: Reals, states: States) -> Sampler:
        key = int(self._stream(1 + self._run_state.tempering).integers(2**63))
        if isinstance(self.system, Wavefunction):
            return WavefunctionChains(self.system, states.reshape(states.shape[-3:]), key)
        return Replicas(self.system, betas, states, key, self._run_state.tempering, self.spec.update)

    def _begin(self) -> None:
        betas = self._first_ladder() if self._run_state.tempering else self._betas
        self.sampler = self._sampler(betas, first_states(self.spec, self.system, self._stream(0)))
        references = self.system.snapshots(self.sampler.states[betas.searchsorted(self._betas)])
        if thin := self._planned_thin():
            self._record(references, WINDOW, thin)
        else:
            self._draw(references, 1)

    def _planned_thin(self) -> int:
        """The next window's `thin`, or 0 for none. The last window is half of a given `burn_in`."""
        if self.spec.burn_in == "auto":
            return int(2**self._run_state.windows)
        last = self.spec.burn_in // (2 * WINDOW)
        halvings = last.bit_length() - 1 - self._run_state.windows
        return last >> halvings if halvings >= 0 else 0

    def _record(self, references: Snapshots, draws: int, thin: int, lead: int = 0) -> None:
        rungs, keep = self.sampler.betas.searchsorted(self._betas), self.is_drawing and self._kept == "states"
        self.sampler.reset_counts()
        self.recording = Recording(self.sampler, rungs, references, draws, thin, lead, keep)

    def _draw(self, references: Snapshots, thin: int) -> None:
        spec, self._run_state.drawing = self.spec, True
        lead = 0 if spec.burn_in == "auto" else spec.burn_in - self.sampler.sweeps
        self._record(references, spec.draws, thin if spec.thin == "auto" else spec.thin, lead)

    def _end_window(self) -> None:
        spec, run_state = self.spec, self._run_state
        run_state.windows += 1
        references, thin = self.recording.sums["beginning"], self._planned_thin()
        needed = self._needed_sweeps()
        if spec.burn_in != "auto" and thin:
            self._tune_ladder()
            self._record(references, WINDOW, thin)
        elif spec.burn_in != "auto":
            self._draw(references, self._thin(needed))
        elif needed is None and self._should_temper():
            self._run_state = RunState(tempering=True, updates=run_state.updates)
            self._begin()
        elif self._has_room(_BURN_IN) and (self._tune_ladder() or needed is None or run_state.windows < 2):
            self._record(references, WINDOW, thin)
        else:
            self._draw(references, self._thin(needed))

    def _has_room(self, share: float) -> bool:
        """Whether another window fits in this share of the budget."""
        spec, allowed = self.spec, share * self._budget
        if spec.thin != "auto":  # Then the draws set the scale: a far longer burn-in cannot save them.
            allowed = 10 * share * max(spec.draws * spec.thin * self.sampler.cost, _NEGLIGIBLE * self._budget)
        return (
            self._run_state.windows < 2
            or self._run_state.spent + 2 * WINDOW * self.recording.draw_cost <= allowed
        )

    def _should_temper(self) -> bool:
        """Whether local moves have had their chance, and a ladder can be afforded."""
        if (
            self.spec.method != "auto"
            or self.spec.state
            or self._run_state.tempering
            or self._has_room(_PILOT)
        ):
            return False
        return self._tempering_cost()[1] < _LAST_TRY * self._budget

    def _tune_ladder(self) -> bool:
        """Tell whether the ladder changed. A new rung takes the states of the nearest hotter old one."""
        old, run_state = self.sampler, self._run_state
        if not run_state.tempering or self.spec.ladder == "betas" or run_state.tunings == _TUNINGS:
            return False
        ladder = tuned_ladder(self.system, old.betas, old.acceptance()["swap"][1:], self._betas)
        if np.array_equal(ladder, old.betas):
            return False
        run_state.tunings += 1
        self.sampler = self._sampler(ladder, old.states[old.betas.searchsorted(ladder, "right") - 1])
        self.sampler.sweeps = old.sweeps
        return True

    def _needed_sweeps(self) -> float | None:
        """The length of a chain that would pass the checks, or None if the last window has not settled."""
        window, run_state, needed = self.recording, self._run_state, 0.0
        for index in range(len(window.rungs)):
            evidence = evidence_at(self.spec, window, index, self.spec.width)
            tau = max((mixing.tau or math.inf for mixing in evidence.mixing.values()), default=1.0)
            trips = math.inf if evidence.round_trips is None else evidence.round_trips
            if tau > _RESOLVED or trips < 1 or any(stationarity(evidence)):
                needed = math.inf
                # Any chain relaxes in the first window, and a ladder is checked by its round trips.
                if run_state.windows > 1 and not run_state.tempering:
                    run_state.unsettled[index] = window.sweeps
            else:
                needed = max(needed, _TAUS * tau * window.thin, 2 * FEWEST_TRIPS * window.sweeps / trips)
        needed = max(needed, SETTLINGS * max(run_state.unsettled.values(), default=0))
        return None if math.isinf(needed) else needed

    def _thin(self, needed: float | None) -> int:
        """Sweeps between draws: enough to pass the checks and, if cheap, to make the draws independent."""
        draws = self.spec.draws
        whole = self._budget / (draws * self.sampler.cost)
        if needed is None:
            return max(1, int(_LAST_TRY * whole))
        wanted = max(needed / draws, min(needed / _TAUS / 2, _NEGLIGIBLE * whole / self.spec.count))
        return max(1, min(math.ceil(wanted), int((1 - _BURN_IN) * whole)))

    def assess(self) -> DrawAssessment:
        """Judge and measure the draws so far."""
        return DrawAssessment(self.spec, self.recording, self._run_state.unsettled)

    def _conclude(self) -> None:
        """Draws that were too close together become more burn-in, while the budget allows longer ones."""
        spec, recording = self.spec, self.recording
        assessment = self.assess()
        slow = any(failure.slow for failures in assessment.failures for failure in failures)
        room = (self._budget - self._run_state.spent) / (spec.draws * recording.draw_cost)
        if slow and room >= 2 and spec.thin == spec.burn_in == "auto":
            self._draw(recording.sums["beginning"], int(recording.thin * min(room, 4)))
        else:
            self.assessment = assessment

    def plan(self) -> Plan:
        sampler, recording, tempering = self.sampler, self.recording, self._run_state.tempering
        return Plan(
            method="parallel_tempering" if tempering else "local",
            burn_in=sampler.sweeps - recording.swept + recording.lead,
            thin=recording.thin,
            draws=recording.drawn,
            ladder=sampler.betas.tolist() if tempering else None,
            swap_acceptance=np.nan_to_num(sampler.acceptance()["swap"][1:]).tolist() if tempering else None,
            updates=self._run_state.updates,
        )

    def samples(self) -> Arrays:
        """The kept draws, shaped (beta, chain, draw, ...) with the betas in the user's order."""
        spec, states, draws = self.spec, self.recording.kept, self.recording.drawn
        if self._kept == "nothing":
            return {}
        order, rng = self._betas.searchsorted(spec.betas or [0.0]), self._stream(3)
        energies = self.recording.traces["energy"][order, : spec.chains, :draws]
        samples = {"energies": np.add(energies, self.system.offset, order="C")}
        if len(states):
            samples["rows"] = np.empty((*energies.shape, states.shape[3]), states.dtype)
            for rows, index in zip(samples["rows"], order, strict=True):
                for chain, own in enumerate(rows):
                    own[:] = self.system.rows(states[:draws, index, chain // LANES, :, chain % LANES], rng)
        return samples

    def checkpoint(self) -> Checkpoint:
        recording = self.recording
        state = {
            "course": self._run_state.model_dump(),
            "stretch": [recording.draws, recording.thin, recording.lead],
        }
        arrays = nested("sampler", self.sampler.state()) | nested("recording", recording.state())
        return Checkpoint(state, arrays | {"betas": self.sampler.betas})

    def _restore(self, saved: Checkpoint) -> None:
        self._run_state = RunState(**saved.state["course"])
        sampler, recording = within("sampler", saved.arrays), within("recording", saved.arrays)
        self.sampler = self._sampler(saved.arrays["betas"], sampler["states"])
        self._record(recording["references"], *saved.state["stretch"])
        self.sampler.restore(sampler)
        self.recording.restore(recording)
