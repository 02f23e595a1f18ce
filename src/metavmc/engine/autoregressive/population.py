"""Many independent chains at one beta: the samples that a network fits, and the yardstick for its faults."""

import math
from functools import cached_property

import numpy as np
from numpy.random import Generator

from metavmc.engine.autoregressive.moves import NeuralChains, Proposals, balanced_sweeps, move_cost
from metavmc.engine.autoregressive.sites import Values, values_of
from metavmc.engine.checkpoints import Arrays
from metavmc.engine.kernels.replica_numba import Reals, States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.sampling.chains import Chains, sweep_cost
from metavmc.engine.sampling.starts import first_states
from metavmc.engine.sampling.systems import System
from metavmc.engine.statistics import estimate
from metavmc.spec.sampling import Sample
from metavmc.spec.starts import Estimate

_FORGOTTEN = 0.02
"""A chain's overlap with its own past may exceed that with another's by so much."""
_ERRORS = 4


def exceeds(values: Reals, margin: float = 0.0, errors: float = 3) -> bool:
    """Whether the mean of independent values is above a margin, by more than so many standard errors."""
    found = estimate(values)
    return found.mean > margin + errors * found.error


class Population:
    """It begins at beta = 0, and integrates its energy on the way down. All that changes is in `arrays`."""

    def __init__(self, spec: Sample, system: System, size: int, key: int) -> None:
        self._spec, self.system, self._key = spec.model_copy(update={"chains": size}), system, key
        self.size = self._spec.width
        self.sweep_cost = sweep_cost(system, self.size // LANES, False)
        self.threads = 1
        states = self._starts("random")
        self.arrays: Arrays = {
            "states": states,
            "past": states.copy(),
            "beta": np.zeros(1),
            "energies": system.energies(states).ravel(),
            "integral": np.zeros(self.size),
            "doubt": np.zeros(1),
            "settled_beta": np.zeros(1),
        }

    def _starts(self, kind: str) -> States:
        spec = self._spec.model_copy(update={"initial_states": kind})
        return first_states(spec, self.system, np.random.default_rng([self._key, len(kind)]))

    @cached_property
    def _ordered(self) -> States:
        return self._starts("dispersed")[..., 1::2]

    def disperse(self) -> None:
        """Restart the odd chains at low energies, unless the job asks for random starts."""
        if self._spec.initial_states != "random":
            self.arrays["states"][..., 1::2] = self._ordered

    @property
    def values(self) -> Values:
        return values_of(self.system, self.arrays["states"])

    def round_cost(self, proposals: Proposals) -> float:
        if not proposals:
            return self.sweep_cost
        sweeps = balanced_sweeps(self.system, proposals, self.size)
        return sweeps * self.sweep_cost + move_cost(self.system, proposals, self.size)

    def advance(self, beta: float, rounds: int, rng: Generator, proposals: Proposals = ()) -> None:
        """A round is a local sweep, or with proposals, a neural move and several."""
        key, states = int(rng.integers(2**63)), self.arrays["states"]
        settings = self.system, np.array([beta]), states, key, False, self._spec.update
        sweeps = balanced_sweeps(self.system, proposals, self.size)
        chains = NeuralChains(*settings, [proposals], sweeps) if proposals else Chains(*settings)
        chains.threads = self.threads
        chains.advance(rounds)
        states[:] = chains.states[0]

    def integrate(self, beta: float, settled: bool = False) -> None:
        """Extend each chain's integral of the energy to this beta, by a trapezium with end corrections."""
        arrays, energies = self.arrays, self.system.energies(self.arrays["states"]).ravel()
        step, earlier = beta - arrays["beta"][0], arrays["energies"]
        now, then = (np.clip(step * (each - each.mean()), -10, 10) for each in (energies, earlier))
        arrays["integral"] += step * (energies + earlier) / 2 + (now**2 - then**2) / 12
        arrays["beta"][0], arrays["energies"] = beta, energies
        if settled:
            # A long step is as uncertain as its correction. A drop in energy with no step shows that the
            # cooling lagged, and the lag may have been growing ever since the population last settled.
            lag = (earlier - energies).mean() * (beta - arrays["settled_beta"][0]) / 2
            arrays["doubt"] += abs((now**2 - then**2).mean() / 12 if step > 1e-9 * beta else lag)
            arrays["settled_beta"][0] = beta

    def entropy(self) -> Estimate:
        arrays, hottest = self.arrays, self.system.n * math.log(len(self.system.values))
        found = estimate(hottest + arrays["beta"] * arrays["energies"] - arrays["integral"])
        return Estimate(mean=found.mean, error=math.hypot(found.error, arrays["doubt"][0]))

    def mark(self) -> None:
        self.arrays["past"][:] = self.arrays["states"]

    def has_mixed(self) -> bool:
        """Whether the chains forgot their states at `mark`, and agree in energy however they began."""
        system, states = self.system, (self.arrays["states"], self.arrays["past"])
        now, past = map(system.snapshots, states)
        own, crossed = (
            system.overlap(system.agreements(now, past, cross)).ravel() for cross in (False, True)
        )
        energies, earlier = (system.energies(each).ravel() for each in states)
        gaps = energies - earlier, energies[::2] - energies[1::2]
        return float((own - crossed).mean()) <= _FORGOTTEN + estimate(own - crossed).error and not any(
            exceeds(sign * gap, system.resolution, _ERRORS) for gap in gaps for sign in (1, -1)
        )
