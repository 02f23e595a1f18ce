"""One problem's run, from its starts to its verdict, in steps that can be saved and resumed.

It trains networks if its method has any, burns in, and draws. `planning` has the choices that `auto` makes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import Placed, fetch
from metavmc.engine.mcmc.exchange import ReplicaExchange
from metavmc.engine.mcmc.ladder import tuned_ladder
from metavmc.engine.mcmc.local_sweep import LONG_SWEEP
from metavmc.engine.mcmc.moves import Move
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import Sampler, moves_for
from metavmc.engine.mcmc.starts import first_states
from metavmc.engine.mcmc.systems import Snapshots, System
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.runtime.budget import Stopped, stopping_when
from metavmc.engine.runtime.checkpoints import from_checkpoint, to_checkpoint
from metavmc.engine.sampling.assessment import assess
from metavmc.engine.sampling.measurement import TemperatureResult
from metavmc.engine.sampling.neural.trainer import Trainer, TrainerState, suits_twobo
from metavmc.engine.sampling.planning import BURN_IN_SHARE, ChainHistory, Planner
from metavmc.engine.sampling.recording import RecordedDraws, Recording, planned_draws
from metavmc.engine.sampling.verdict import UNSETTLED_FACTOR
from metavmc.engine.sampling.wavefunction import TunedSystem, WavefunctionSweep
from metavmc.spec.neural import NEURAL_METHODS
from metavmc.spec.sampling import WINDOW, Method, Plan, Sample

LOCAL_STREAM, TEMPERING_STREAM, SYMMETRY_STREAM, TRAINING_STREAM, NEURAL_STREAM = range(1, 6)
"""The uses of a problem's random streams. Stream 0 gives its first states."""
_ADVANCE_WORK = 3e7
"""The work of one `advance`, after which the job can be stopped or saved."""
_TRAINING_PROGRESS = 0.6
"""The share of a run's progress that stands for training."""
_CHEAP_DRAWS = 0.1
"""Draws without a network within this share of the budget cost less than training one."""
_COPIES_PER_SWEEP = 5


@dataclass
class RunState:
    history: ChainHistory
    replicas: Replicas | None = None
    draws: RecordedDraws | None = None
    """Those of a window of the burn-in, or the final ones. A neural method has none while it trains."""
    trainer: TrainerState | None = None
    tried_network: bool = False
    updates: int = 0
    """The single-site updates so far."""
    first_energies: list[float] = field(default_factory=list)
    """The energies of the first 16 chains' first states, which include the valleys that were found."""


class SamplingRun:
    def __init__(
        self,
        spec: Sample,
        system: System,
        stream: Callable[[int], Generator],
        keeps_states: bool,
        initial: InitialWeights,
        saved: RunState | None = None,
    ) -> None:
        """`stream` gives the problem's random stream for each of its numbered uses."""
        self.spec, self.system, self._stream, self._initial = spec, system, stream, initial
        self._planner, self._keeps_states = Planner(spec, system), keeps_states
        self._state = state = saved or RunState(ChainHistory(self._planner.begins_tempered()))
        self.trainer: Trainer | None = None
        self.results: list[TemperatureResult] | None = None
        """Set when the run has ended. The hottest comes first."""
        if state.trainer or spec.method in NEURAL_METHODS:
            self.trainer = self._new_trainer(state.trainer)
        if state.replicas and state.draws:
            self._resume(state.replicas, state.draws)
        elif not self.trainer:
            self._start_chains(state.history.tempering)

    def snapshot(self) -> RunState:
        state = replace(self._state, trainer=self.trainer.state if self.trainer else None)
        return replace(state, draws=state.draws and state.draws.trimmed())

    @property
    def stage(self) -> Literal["train", "burn_in", "sample"]:
        if self.trainer and not self.trainer.is_done:
            return "train"
        return "sample" if self._state.history.drawing else "burn_in"

    @property
    def fraction(self) -> float:
        """The share of the run that is done, roughly."""
        if self.trainer and self.stage == "train":
            return _TRAINING_PROGRESS * self.trainer.fraction
        if self.stage == "sample":
            done = (
                BURN_IN_SHARE + (1 - BURN_IN_SHARE) * self.recording.draws.swept / self.recording.draws.sweeps
            )
        elif self.spec.burn_in != "auto":
            done = BURN_IN_SHARE * self.recording.replicas.step / self.spec.burn_in
        else:
            done = min(BURN_IN_SHARE, self._state.history.spent / self._planner.budget)
        return _TRAINING_PROGRESS + (1 - _TRAINING_PROGRESS) * done if self.trainer else done

    @property
    def coldest_states(self) -> Placed:
        if self.trainer and self.stage == "train":
            return self.trainer.state.population.replicas.states[0, 0]
        return self.recording.replicas.states[0, -1]

    @property
    def has_long_steps(self) -> bool:
        """Whether one sweep is long, and far longer than copying the states. Only then may it be stopped."""
        if self.stage == "train":
            return False
        copying = _COPIES_PER_SWEEP * self.recording.replicas.states.nbytes
        return bool(self.recording.sampler.cost > max(LONG_SWEEP, copying))

    def advance(self, threads: int = 1) -> None:
        if self.trainer and self.stage == "train":
            self._train(self.trainer, threads)
            return
        recording, state = self.recording, self._state
        replicas, draws = recording.replicas, recording.draws
        recording.sampler.threads, before = threads, replicas.step
        state.history.spent += (
            self._sweep_or_undo() if self.has_long_steps else recording.advance(_ADVANCE_WORK)
        )
        state.updates += (replicas.step - before) * len(replicas.betas) * replicas.chains * self.system.n
        if draws.taken == draws.count:
            with stopping_when(None):
                if state.history.drawing:
                    self.results = self.assess()
                else:
                    self._end_window()

    def _sweep_or_undo(self) -> float:
        before = from_checkpoint(Replicas, to_checkpoint(self.recording.replicas))
        try:
            return self.recording.advance(0)
        except Stopped:
            with stopping_when(None):
                self._resume(before, self.recording.draws)
            raise

    def _key(self, use: int) -> int:
        return int(self._stream(use).integers(2**63))

    def _new_trainer(self, saved: TrainerState | None = None) -> Trainer:
        key = self._key(TRAINING_STREAM)
        return Trainer(self.spec, self.system, self._initial, self._planner.budget, key, saved)

    def _train(self, trainer: Trainer, threads: int) -> None:
        trainer.advance(threads)
        if not trainer.is_done:
            return
        if self.spec.method == "auto" and not trainer.is_useful:
            self.trainer = None  # Go on with the local or tempered chains, which were ready to draw.
        else:
            self._start_chains(tempering=False)

    def _sampler(self, replicas: Replicas) -> Sampler:
        self._state.replicas, systems = replicas, [self.system]
        moves: list[Move]
        if isinstance(self.system, TunedSystem):
            moves = [WavefunctionSweep(replicas, self.system)]
        elif self.trainer and self.trainer.is_done:
            moves = self.trainer.moves(replicas)
        else:
            moves = moves_for(self.spec.update, replicas, systems)
        if self._state.history.tempering:
            moves.append(ReplicaExchange(replicas, systems))
        return Sampler(replicas, systems, moves)

    def _resume(self, replicas: Replicas, draws: RecordedDraws) -> None:
        self._state.draws = draws
        self.recording = Recording(self._sampler(replicas.placed([self.system])), self._planner.betas, draws)

    def _start_chains(self, tempering: bool) -> None:
        """Start new chains, and their burn-in."""
        spec, system, planner = self.spec, self.system, self._planner
        betas = planner.first_ladder() if tempering else planner.betas
        states = first_states(system, spec.width, spec.initial_states, self._stream(0))
        key = self._key(TEMPERING_STREAM if tempering else LOCAL_STREAM)
        if self.trainer:
            key, first_key = self._stream(NEURAL_STREAM).integers(2**63, size=2).tolist()
            states = self.trainer.prepared_starts(states, first_key)
        self._state.history = ChainHistory(tempering)
        self._state.first_energies = fetch(system.energies(system.put(states[:1]))).ravel().tolist()
        sampler = self._sampler(Replicas.start([system], betas, states, [key]))
        references = system.snapshots(sampler.replicas.states[0][betas.searchsorted(planner.betas)])
        if thin := planner.window_thin(self._state.history):
            self._start_recording(sampler, references, WINDOW, thin)
        else:
            self._start_draws(sampler, references, 1 if spec.thin == "auto" else spec.thin)

    def _start_recording(
        self, sampler: Sampler, references: Snapshots, count: int, thin: int, lead: int = 0
    ) -> None:
        betas, keep = self._planner.betas, self._keeps_states and self._state.history.drawing
        sampler.replicas.reset_counts()
        self._state.draws = planned_draws(sampler, betas, references, count, thin, lead, keep)
        self.recording = Recording(sampler, betas, self._state.draws)

    def _start_draws(self, sampler: Sampler, references: Snapshots, thin: int) -> None:
        spec, self._state.history.drawing = self.spec, True
        lead = 0 if spec.burn_in == "auto" else spec.burn_in - sampler.replicas.step
        self._start_recording(sampler, references, spec.draws, thin, lead)

    def _end_window(self) -> None:
        """After a window of the burn-in: switch to tempering, run another window, or start the draws."""
        planner, history, window = self._planner, self._state.history, self.recording
        history.windows += 1
        sampler, references, thin = window.sampler, window.draws.beginning, planner.window_thin(history)
        needed = self._needed_sweeps(window)
        is_auto, is_unsettled = self.spec.burn_in == "auto", needed == math.inf
        if is_auto and is_unsettled and planner.should_temper(history, window):
            self.trainer = None
            self._start_chains(tempering=True)
            return
        has_room = planner.has_room(history, window) if is_auto else thin > 0
        if has_room:
            tuned = self._with_tuned_ladder(sampler)
            if tuned or not is_auto or is_unsettled or history.windows < 2:
                self._start_recording(tuned or sampler, references, WINDOW, thin)
                return
        self._start_draws(sampler, references, planner.thin(needed, sampler.cost))
        self._consider_network(needed)

    def _needed_sweeps(self, window: Recording) -> float:
        """The length of chain that the slowest temperature needs. Those that have not settled are noted."""
        history, by_beta = self._state.history, self._planner.needed_sweeps(window)
        # Any chain relaxes in the first window, and a ladder is checked by its round trips.
        if history.windows > 1 and not history.tempering:
            history.unsettled |= {k: window.draws.sweeps for k, own in enumerate(by_beta) if own == math.inf}
        return max(*by_beta, UNSETTLED_FACTOR * max(history.unsettled.values(), default=0))

    def _with_tuned_ladder(self, sampler: Sampler) -> Sampler | None:
        """None if the ladder stays. A new rung takes the states of the nearest hotter old one."""
        old = sampler.replicas
        if not old.exchange or self.spec.ladder == "betas":
            return None
        ladder = tuned_ladder(old.betas, old.acceptance()["swap"][0, 1:], self._planner.betas)
        if np.array_equal(ladder, old.betas):
            return None
        states = old.states[0][old.betas.searchsorted(ladder, "right") - 1]
        return self._sampler(replace(Replicas.start([self.system], ladder, states, old.keys), step=old.step))

    def _consider_network(self, sweeps: float) -> None:
        """`auto` trains a network once, if it would cost less than chains of so many sweeps."""
        spec, budget, sweep_cost = self.spec, self._planner.budget, self.recording.sampler.cost
        if self._state.tried_network or spec.state or not spec.method == spec.thin == spec.burn_in == "auto":
            return
        if self.recording.draws.sweeps * sweep_cost < _CHEAP_DRAWS * budget or not suits_twobo(self.system):
            return
        if (trainer := self._new_trainer()).expected_cost() < min(budget, sweeps * sweep_cost):
            self.trainer, self._state.tried_network = trainer, True

    def assess(self) -> list[TemperatureResult]:
        """Judge and measure the draws so far."""
        networks = self.trainer.reports(self.recording.replicas) if self.trainer else []
        return assess(
            self.spec, self.recording, self._state.history.unsettled, networks, self._state.first_energies
        )

    def plan(self) -> Plan:
        replicas, draws = self.recording.replicas, self.recording.draws
        tempering = self._state.history.tempering
        method: Method = "parallel_tempering" if tempering else "local"
        swaps: Reals | None = replicas.acceptance().get("swap")
        updates = self._state.updates
        if self.trainer:
            method = "neural" if self.spec.method == "auto" else self.spec.method
            updates *= 1 + self.trainer.local_sweeps
        return Plan(
            method=method,
            burn_in=replicas.step - draws.swept + draws.lead,
            thin=draws.thin,
            draws=draws.taken,
            ladder=replicas.betas.tolist() if tempering else None,
            swap_acceptance=None if swaps is None else np.nan_to_num(swaps[0, 1:]).tolist(),
            updates=updates,
        )
