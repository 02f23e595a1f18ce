"""`ln Z` by population annealing, which needs no chain to keep up with the cooling.

Each step in beta reweights and resamples the chains, and the product of the mean weights is an unbiased
estimate of `Z`. An integral of the chains' energy is not: it is too low wherever they lag.
"""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import kernel_temperatures, sweep_cost
from metavmc.engine.mcmc.resampling import parents_of
from metavmc.engine.mcmc.systems import System
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.neural.population import SLICE, cooling_betas
from metavmc.spec.starts import Estimate

_RUNS, _CHAINS = 16, 32
"""Independent runs give the error bar."""
_FEWEST_RUNGS, _MOST_SWEEPS = 48, 8
_WIDEST = 1.5
"""If the runs' `ln Z` spread by more, their mean is too low by more than its error bar shows."""


class PopulationAnnealing:
    """All that changes is in `arrays`."""

    def __init__(self, system: System, key: int) -> None:
        self._system, self._key = system, key
        values = np.random.default_rng(key).integers(
            len(system.values), size=(_RUNS * _CHAINS, system.n), dtype=np.uint8
        )
        self.arrays: Arrays = {
            "states": system.states(system.values[values]),
            "log_z": np.full(_RUNS, system.n * math.log(len(system.values))),
            "beta": np.zeros(1),
            "rung": np.zeros(1, np.int64),
        }

    def cool(self, beta: float, work: float) -> bool:
        """Do a slice of about `work` on the way from the last beta. Tell whether it has arrived."""
        system, arrays = self._system, self.arrays
        cost = sweep_cost(system, len(arrays["states"]), False)
        rungs = max(_FEWEST_RUNGS, int(min(8 * math.sqrt(system.n), work / cost)))
        sweeps = int(np.clip(work / cost / rungs, 1, _MOST_SWEEPS))
        betas, first = cooling_betas(system, arrays["beta"][0], beta, rungs), arrays["rung"][0]
        last = min(rungs, first + 1 + int(SLICE / (sweeps * cost)))
        for rung in range(first, last):
            self._step(betas[rung], betas[rung + 1], sweeps)
        arrays["rung"][0] = last % rungs
        if last == rungs:
            arrays["beta"][0] = beta
        return bool(last == rungs)

    def _step(self, earlier: float, beta: float, sweeps: int) -> None:
        system, states = self._system, self.arrays["states"]
        rng = np.random.default_rng([self._key, int(np.float64(beta).view(np.uint64))])
        logs = (earlier - beta) * system.energies(states).reshape(_RUNS, _CHAINS)
        self.arrays["log_z"] += np.logaddexp.reduce(logs, 1) - math.log(_CHAINS)
        parents = np.array([_CHAINS * run + parents_of(logs[run], rng.random()) for run in range(_RUNS)])
        chains = states.swapaxes(1, 2).reshape(_RUNS * _CHAINS, -1)[parents]
        moved = system.put(np.ascontiguousarray(chains.reshape(len(states), LANES, -1).swapaxes(1, 2)))
        temperatures = np.tile(kernel_temperatures(system, np.array([beta])), (len(states), sweeps, LANES))
        keys = rng.integers(2**63, size=len(states))
        system.sweep(moved, system.put(temperatures), system.put(keys), 0, True)
        states[:] = fetch(moved)

    def log_z(self) -> Estimate | None:
        """Without the energy's offset. None if the runs disagree too much for an honest error bar."""
        runs = self.arrays["log_z"]
        if runs.std(ddof=1) > _WIDEST:
            return None
        # The spread of the weights understates a heavy tail, and that of their logarithms does not.
        spread = max(_RUNS * softmax(runs).std(ddof=1), math.sqrt(math.expm1(runs.var(ddof=1))))
        return Estimate(mean=logsumexp(runs) - math.log(_RUNS), error=spread / math.sqrt(_RUNS))
