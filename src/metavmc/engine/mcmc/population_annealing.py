"""`ln Z` with an error bar, from independent runs of population annealing."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.annealing import anneal, cooling_betas
from metavmc.engine.mcmc.local_sweep import sweep_cost
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.systems import System
from metavmc.spec.starts import Estimate

_RUNS, _CHAINS = 16, 32
_FEWEST_STEPS, _MOST_SWEEPS = 48, 8
_MOST_SPREAD = 1.5
"""If the runs' `ln Z` spread by more, their mean is too low by more than its error bar shows."""


@dataclass
class PopulationAnnealing:
    replicas: Replicas
    """Each run is one of their problems."""
    log_z: Reals
    """Each run's, without the energy's offset."""
    beta: float = 0.0
    """Where the last cooling ended."""

    @classmethod
    def start(cls, system: System, key: int) -> "PopulationAnnealing":
        states = system.random_states(_RUNS * _CHAINS, np.random.default_rng(key))
        replicas = Replicas(states.reshape(_RUNS, 1, -1, *states.shape[1:]), np.zeros(1), [])
        return cls(replicas, np.full(_RUNS, system.n * math.log(len(system.values))))

    def cool(self, system: System, key: int, beta: float, work: float, slice_work: float) -> bool:
        """Do a slice of the `work` on the way to `beta`, and tell whether it has arrived.

        Each cooling needs a key of its own.
        """
        cost, systems = sweep_cost(system, _RUNS * _CHAINS // LANES), [system] * _RUNS
        steps = max(_FEWEST_STEPS, int(min(8 * math.sqrt(system.n), work / cost)))
        sweeps = int(np.clip(work / cost / steps, 1, _MOST_SWEEPS))
        self.replicas = self.replicas.placed(systems)
        self.replicas.keys = np.random.default_rng(key).integers(2**63, size=_RUNS).tolist()
        betas = cooling_betas(system, self.beta, beta, steps)
        if is_last := anneal(
            self.replicas, systems, "heat_bath", betas, sweeps, slice_work, log_z=self.log_z
        ):
            self.beta, self.replicas.step = beta, 0
        return is_last

    def estimate(self) -> Estimate | None:
        """The logarithm of the runs' mean `Z`. None if they disagree too much for an honest error bar."""
        runs = self.log_z
        if runs.std(ddof=1) > _MOST_SPREAD:
            return None
        # The spread of the weights understates a heavy tail, and that of their logarithms does not.
        spread = max(_RUNS * softmax(runs).std(ddof=1), math.sqrt(math.expm1(runs.var(ddof=1))))
        return Estimate(mean=logsumexp(runs) - math.log(_RUNS), error=spread / math.sqrt(_RUNS))
