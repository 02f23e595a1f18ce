"""Many independent chains at one beta: the samples that a network fits, and is checked against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from metavmc.engine.kernels.arrays import States
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.annealing import anneal, cooling_betas
from metavmc.engine.mcmc.local_sweep import sweep_cost
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import Sampler, moves_for
from metavmc.engine.mcmc.starts import first_states
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.proposal import Proposals
from metavmc.engine.networks.autoregressive.sites import Sites, Values
from metavmc.engine.sampling.neural.moves import (
    REJECTIONS,
    NeuralMove,
    balanced_sweeps,
    move_name,
    neural_moves,
)
from metavmc.engine.stats.estimates import estimate, exceeds
from metavmc.spec.sampling import InitialStates, Sample

SLICE = 3e7
"""The work of one call, after which the job can be stopped or saved."""
_COOLING_STEPS, _MOST_SWEEPS = 48, 32
_FORGOTTEN = 0.02
"""A chain's overlap with its own past may exceed that with another's by so much."""
_ERRORS = 4
_OFFERS = 100


@dataclass
class PopulationState:
    replicas: Replicas
    """Their steps count from the beginning of the stage."""
    past: States
    """The states at the end of the last window."""
    samples: Values
    """Shaped (draw, chain, variable), from the last stage that settled or collected."""
    stages: int = 0
    window: int = 0
    mixed: bool = False


class ReferencePopulation:
    """It begins at beta = 0. `cool`, `settle` and `collect` are stages of about `work` nanoseconds.

    Each call of a stage does a slice of it, and tells whether that was the last. With `proposals`, a step is
    a neural move and some local sweeps.
    """

    def __init__(
        self, spec: Sample, system: System, sites: Sites, size: int, key: int, saved: PopulationState | None
    ) -> None:
        self._spec, self._system, self._sites, self._key = spec, system, sites, key
        self.size, self.threads = -(-size // LANES) * LANES, 1
        self._sampler: Sampler | None = None
        if saved is None:
            states = self._starts("random")
            values = sites.read(sites.tensor(states, torch.int8))
            saved = PopulationState(Replicas(states, np.zeros(1), []), states, values[None])
        self.state = saved
        saved.replicas = saved.replicas.placed([system])
        saved.replicas.keys = [self._stage_key()]

    def _stage_key(self) -> int:
        return int(np.random.default_rng([self._key, self.state.stages, 2]).integers(2**63))

    def _starts(self, kind: InitialStates) -> States:
        return first_states(self._system, self.size, kind, np.random.default_rng([self._key, len(kind)]))

    @cached_property
    def _low_energy_starts(self) -> States:
        return self._starts("dispersed")[..., 1::2]

    def _values(self) -> Values:
        return self._sites.read(torch.as_tensor(self.state.replicas.states[0, 0]))

    def _host_states(self) -> States:
        return fetch(self.state.replicas.states[0, 0]).copy()

    def _stage_sampler(self, beta: float, proposals: Proposals) -> Sampler:
        """It is kept through a stage, so that a GPU captures its step once."""
        if self._sampler is None:
            system, replicas, update = self._system, self.state.replicas, self._spec.update
            replicas.betas = np.array([beta])
            if proposals:
                sweeps = balanced_sweeps(system, proposals, self.size)
                moves = neural_moves(replicas, system, [proposals], update, sweeps)
            else:
                moves = moves_for(update, replicas, [system])
            self._sampler = Sampler(replicas, [system], moves)
        return self._sampler

    def _reaches(self, sampler: Sampler, step: int) -> bool:
        sampler.threads = self.threads
        sampler.advance(min(step - sampler.replicas.step, 1 + int(SLICE / sampler.cost)))
        return sampler.replicas.step == step

    def _ends(self, is_last: bool) -> bool:
        if is_last:
            self.state.stages += 1
            replicas = self.state.replicas
            replicas.step, replicas.keys, self._sampler = 0, [self._stage_key()], None
        return is_last

    def cool(self, start: float, beta: float, work: float) -> bool:
        system, update = self._system, self._spec.update
        sweeps = int(
            np.clip(work / (_COOLING_STEPS * sweep_cost(system, self.size // LANES)), 1, _MOST_SWEEPS)
        )
        betas = cooling_betas(system, start, beta, _COOLING_STEPS)
        return self._ends(anneal(self.state.replicas, [system], update, betas, sweeps, SLICE, self.threads))

    def settle(self, beta: float, proposals: Proposals, work: float) -> bool:
        """Windows of doubling length, until the population has mixed within one, or the work is spent."""
        state = self.state
        if not state.replicas.step:
            if self._spec.initial_states != "random":  # Odd chains restart at low energies.
                state.replicas.states[0, 0, ..., 1::2] = self._system.put(self._low_energy_starts)
            state.past, state.window = self._host_states(), 2
        if not self._reaches(sampler := self._stage_sampler(beta, proposals), 2 * state.window):
            return False
        now = self._host_states()
        state.mixed, state.past = state.window > 2 and _has_mixed(self._system, now, state.past), now
        if is_last := state.mixed or (state.window > 2 and 4 * state.window * sampler.cost > work):
            state.samples = self._values()[None]
        else:
            state.window *= 2
        return self._ends(is_last)

    def collect(self, beta: float, proposals: Proposals, work: float, draws: int) -> bool:
        state, sampler = self.state, self._stage_sampler(beta, proposals)
        spacing = max(1, min(state.window // 4, int(work / draws / sampler.cost)))
        if not state.replicas.step:
            state.samples = state.samples.new_zeros((draws, self.size, self._system.n))
        draw = state.replicas.step // spacing
        if self._reaches(sampler, (draw + 1) * spacing):
            state.samples[draw] = self._values()
        return self._ends(state.replicas.step == draws * spacing)

    def stranded(self, beta: float, proposals: Proposals) -> float:
        """The share of its states in which some block rejects 100 moves in a row. The states stay."""
        own = self.state.replicas
        replicas = Replicas.start([self._system], np.array([beta]), own.states, own.keys)
        NeuralMove(replicas, self._system, [proposals]).apply(range(_OFFERS), 1)
        counts = replicas.counts[move_name(len(proposals))]
        return float((fetch(counts[REJECTIONS, 0, 0]) == _OFFERS).any(0).mean())


def _has_mixed(system: System, now: States, past: States) -> bool:
    """Whether the chains forgot their past states, and agree in energy however they began."""
    pair = system.snapshots(now), system.snapshots(past)
    own, crossed = (system.overlap(system.agreements(*pair, cross)).ravel() for cross in (False, True))
    memory = estimate(own - crossed)
    energies, earlier = system.energies(now).ravel(), system.energies(past).ravel()
    gaps = energies - earlier, energies[::2] - energies[1::2]
    differ = any(exceeds(sign * gap, system.resolution, _ERRORS) for gap in gaps for sign in (1, -1))
    return memory.mean <= _FORGOTTEN + memory.error and not differ
