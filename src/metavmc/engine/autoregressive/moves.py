"""Neural moves on the chains of the sampling job."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.engine.autoregressive.network import Frozen
from metavmc.engine.autoregressive.sites import states_of, values_of
from metavmc.engine.checkpoints import Arrays
from metavmc.engine.kernels.replica_numba import Reals, States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.sampling.chains import Chains, sweep_cost
from metavmc.engine.sampling.systems import System
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Update

_MOST_SWEEPS = 200

Proposals = Sequence[Frozen]
"""One network for all variables, or one for each block."""


def move_cost(system: System, proposals: Proposals, chains: int) -> float:
    return sum(each.network.draw_cost(2 * chains) + chains / 8 * system.energy_cost for each in proposals)


def balanced_sweeps(system: System, proposals: Proposals, chains: int) -> int:
    """The local sweeps that take as long as a neural move, so that a useless one wastes half at most."""
    return int(
        np.clip(
            move_cost(system, proposals, chains) / sweep_cost(system, chains // LANES, False), 1, _MOST_SWEEPS
        )
    )


def jump(system: System, states: States, beta: float, proposal: Frozen, rng: Generator) -> NDArray[np.bool_]:
    """Offer each chain of `states` (group, site, lane) a redraw, in place. Give those that took it.

    Beta scales the energy's change alone, never the ratio of the proposal's probabilities.
    """
    values, variables = values_of(system, states), proposal.network.sites.variables
    values[:, variables], log_ratio = proposal.propose(values[:, variables], rng)
    offered = states_of(system, values)
    rise = (system.energies(offered) - system.energies(states)).ravel()
    accepted: NDArray[np.bool_] = beta * rise - log_ratio < rng.standard_exponential(len(rise))
    np.copyto(states, offered, where=accepted.reshape(-1, 1, LANES))
    return accepted


class NeuralChains(Chains):
    """A sweep is a move by each of a rung's networks, and then `local_sweeps` local ones."""

    def __init__(
        self,
        system: System,
        betas: Reals,
        states: States,
        key: int,
        tempering: bool,
        update: Update,
        proposals: Sequence[Proposals],
        local_sweeps: int,
        reports: Sequence[NetworkReport] = (),
    ) -> None:
        super().__init__(system, betas, states, key, tempering, update)
        self._proposals, self._local_sweeps, self._reports = proposals, local_sweeps, reports
        chains = self.states.shape[1] * LANES
        self.cost = self.cost * local_sweeps + sum(move_cost(system, own, chains) for own in proposals)
        self._tallies = np.zeros((4, len(betas), len(proposals[0]), chains), np.int64)
        self._offered, self._accepted, self.waits, self._longest = self._tallies
        """`waits` counts the rejections since a chain last accepted, by rung, block and chain."""

    def _move(self, count: int) -> None:
        for sweep in range(self.sweeps, self.sweeps + count):
            rng = np.random.default_rng([self._key, sweep])
            for rung, (beta, proposals) in enumerate(zip(self.betas, self._proposals, strict=True)):
                for block, proposal in enumerate(proposals):
                    accepted = jump(self.system, self.states[rung], beta, proposal, rng)
                    self._accepted[rung, block] += accepted
                    self.waits[rung, block] = (self.waits[rung, block] + 1) * ~accepted
            self._offered += 1
            np.maximum(self._longest, self.waits, out=self._longest)
            self.sweeps = sweep * self._local_sweeps  # The local sweeps number their random streams by it.
            if self._local_sweeps:
                super()._move(self._local_sweeps)
            elif self.tempering:
                self.system.fill_energies(self._blocks, self._energies)
            self.sweeps = sweep + 1

    def reset_counts(self) -> None:
        super().reset_counts()
        self._tallies[:] = 0

    def acceptance(self) -> dict[str, Reals]:
        rates = super().acceptance()
        del rates["local"]  # It would count the neural moves' changes too.
        with np.errstate(invalid="ignore"):
            shares = self._accepted.sum((1, 2)) / self._offered.sum((1, 2))
        return rates | {"block" if len(self._proposals[0]) > 1 else "global": shares}

    def network(self, rung: int) -> NetworkReport | None:
        longest = {"longest_rejection": int(self._longest[rung].max())}
        return self._reports[rung].model_copy(update=longest) if self._reports else None

    def state(self) -> Arrays:
        return super().state() | {"tallies": self._tallies}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._tallies[:] = state["tallies"]
