"""Many independent chains at one beta: the samples that a network fits, and is checked against."""

import math
from functools import cached_property

import numpy as np
import torch
from pydantic import BaseModel

from metavmc.engine.kernels.arrays import Reals, States
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Replicas, sweep_cost
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.proposal import Proposals
from metavmc.engine.networks.autoregressive.sites import Sites, Values
from metavmc.engine.runtime.checkpoints import Checkpoint
from metavmc.engine.sampling.neural.moves import NeuralChains, balanced_sweeps
from metavmc.engine.sampling.starts import first_states
from metavmc.engine.stats.estimates import estimate
from metavmc.spec.sampling import Sample

SLICE = 3e7
"""The work of one call, after which the job can be stopped or saved."""
_RUNGS, _MOST_SWEEPS = 48, 32
_FORGOTTEN = 0.02
"""A chain's overlap with its own past may exceed that with another's by so much."""
_ERRORS = 4


def exceeds(values: Reals, margin: float = 0.0, errors: float = 3) -> bool:
    """Whether the mean of independent values is above a margin, by more than so many standard errors."""
    found = estimate(values)
    return found.mean > margin + errors * found.error


def local_field(system: System) -> float:
    """The typical size of a local field."""
    return float(system.spread * np.sqrt(2 / system.n)) or 1.0


def cooling_betas(system: System, start: float, end: float, rungs: int) -> Reals:
    """From `start` to `end`: evenly spaced while it is hot, and then geometrically."""
    scale = local_field(system)
    return np.sinh(np.linspace(math.asinh(scale * start), math.asinh(scale * end), rungs + 1)) / scale


class _StageProgress(BaseModel):
    rounds: int = 0
    """Rounds done in this stage. One is a local sweep or, with proposals, a neural move and some sweeps."""
    stages: int = 0
    window: int = 0
    mixed: bool = False


class ReferencePopulation:
    """It begins at beta = 0. `cool`, `settle` and `collect` are stages of about `work` nanoseconds.

    Each call of a stage does a slice of it, and tells whether that was the last.
    """

    def __init__(self, spec: Sample, system: System, sites: Sites, size: int, key: int) -> None:
        self._spec, self.system, self._key = spec.model_copy(update={"chains": size}), system, key
        self.size, self._sites, self.threads = self._spec.width, sites, 1
        self.states = self._starts("random")
        self._past, self._progress = self.states.copy(), _StageProgress()
        self._chains: Replicas | None = None
        self.samples = self.values[None]
        """Shaped (draw, chain, variable), from the last stage that settled or collected."""

    def _starts(self, kind: str) -> States:
        spec = self._spec.model_copy(update={"initial_states": kind})
        return first_states(spec, self.system, np.random.default_rng([self._key, len(kind)]))

    @cached_property
    def _ordered(self) -> States:
        return self._starts("dispersed")[..., 1::2]

    @property
    def values(self) -> Values:
        return self._sites.read(torch.from_numpy(self.states).to(self.system.backend.device))

    @property
    def mixed(self) -> bool:
        return self._progress.mixed

    def chains(self, beta: float, proposals: Proposals = (), sweeps: int | None = None) -> Replicas:
        """New chains, which begin in the population's states."""
        key = int(np.random.default_rng([self._key, self._progress.stages, 2]).integers(2**63))
        settings = self.system, np.array([beta]), self.states, key
        if not proposals:
            return Replicas(*settings, False, self._spec.update)
        sweeps = balanced_sweeps(self.system, proposals, self.size) if sweeps is None else sweeps
        return NeuralChains(*settings, self._spec.update, [proposals], sweeps)

    def _running(self, beta: float, proposals: Proposals = ()) -> Replicas:
        """The chains are kept through a stage, so that a GPU captures their step once."""
        if self._chains is None or self._chains.betas[0] != beta:
            self._chains = self.chains(beta, proposals)
            self._chains.sweeps = self._progress.rounds
        return self._chains

    def _advance(self, chains: Replicas, until: int) -> bool:
        chains.threads = self.threads
        chains.advance(min(until - chains.sweeps, 1 + int(SLICE / chains.cost)))
        self.states[:], self._progress.rounds = fetch(chains.states[0]), chains.sweeps
        return chains.sweeps == until

    def _ends(self, is_last: bool) -> bool:
        if is_last:
            self._progress.rounds, self._chains = 0, None
            self._progress.stages += 1
        return is_last

    def cool(self, start: float, beta: float, work: float) -> bool:
        cost = _RUNGS * sweep_cost(self.system, self.size // LANES, False)
        sweeps = int(np.clip(work / cost, 1, _MOST_SWEEPS))
        rung = self._progress.rounds // sweeps + 1
        self._advance(self._running(cooling_betas(self.system, start, beta, _RUNGS)[rung]), rung * sweeps)
        return self._ends(self._progress.rounds == _RUNGS * sweeps)

    def settle(self, beta: float, proposals: Proposals, work: float) -> bool:
        """Windows of doubling length, until the population has mixed within one, or the work is spent."""
        progress = self._progress
        if not progress.rounds:
            if self._spec.initial_states != "random":  # Odd chains restart at low energies.
                self.states[..., 1::2] = self._ordered
            self._past[:], progress.window = self.states, 2
        chains = self._running(beta, proposals)
        if not self._advance(chains, 2 * progress.window):
            return False
        progress.mixed = progress.window > 2 and self._has_mixed()
        self._past[:] = self.states
        if is_last := progress.mixed or (progress.window > 2 and 4 * progress.window * chains.cost > work):
            self.samples = self.values[None]
        else:
            progress.window *= 2
        return self._ends(is_last)

    def collect(self, beta: float, proposals: Proposals, work: float, draws: int) -> bool:
        progress, chains = self._progress, self._running(beta, proposals)
        spacing = max(1, min(progress.window // 4, int(work / draws / chains.cost)))
        if not progress.rounds:
            self.samples = self.samples.new_zeros((draws, self.size, self.system.n))
        draw = progress.rounds // spacing
        if self._advance(chains, (draw + 1) * spacing):
            self.samples[draw] = self.values
        return self._ends(progress.rounds == draws * spacing)

    def _has_mixed(self) -> bool:
        """Whether the chains forgot their states of a window ago, and agree in energy however they began."""
        system, states = self.system, (self.states, self._past)
        now, past = map(system.snapshots, states)
        own, crossed = (
            system.overlap(system.agreements(now, past, cross)).ravel() for cross in (False, True)
        )
        energies, earlier = (system.energies(each).ravel() for each in states)
        gaps = energies - earlier, energies[::2] - energies[1::2]
        return float((own - crossed).mean()) <= _FORGOTTEN + estimate(own - crossed).error and not any(
            exceeds(sign * gap, system.resolution, _ERRORS) for gap in gaps for sign in (1, -1)
        )

    def checkpoint(self) -> Checkpoint:
        arrays = {"states": self.states, "past": self._past, "samples": fetch(self.samples)}
        return Checkpoint(self._progress.model_dump(), arrays)

    def restore(self, saved: Checkpoint) -> None:
        self._progress = _StageProgress(**saved.state)
        self.states[:], self._past[:] = saved.arrays["states"], saved.arrays["past"]
        self.samples = self._sites.tensor(saved.arrays["samples"], torch.int8)
