"""Neural moves on the chains of the sampling job."""

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import Placed
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Replicas, sweep_cost
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.proposal import Proposal, Proposals
from metavmc.engine.networks.autoregressive.stream import Stream
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.replay import Replayed
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Update

_MOST_SWEEPS = 200
_KEY_STRIDE = 0x2545F4914F6CDD1D


def move_cost(system: System, proposals: Proposals, chains: int) -> float:
    energy_cost = chains / 8 * system.energy_cost / system.n
    return sum(
        each.network.draw_cost(2 * chains) + each.network.on_host * each.sites.n * energy_cost
        for each in proposals
    )


def balanced_sweeps(system: System, proposals: Proposals, chains: int) -> int:
    """The local sweeps that take as long as a neural move, so that a useless one wastes half at most."""
    sweeps = move_cost(system, proposals, chains) / sweep_cost(system, chains // LANES, False)
    return int(np.clip(sweeps, 1, _MOST_SWEEPS))


def jump(states: Tensor, beta: float, proposal: Proposal, stream: Stream, resolution: float) -> Tensor:
    """Offer each chain of `states` (group, site, lane) a redraw, in place. Give those that took it.

    Beta scales the energy's change alone, never the ratio of the proposal's probabilities. A block's move
    reads only the block and its boundary.
    """
    sites, values = proposal.sites, proposal.sites.read(states)
    both, count = torch.cat([values, values]), values.shape[0]
    logs, energies = proposal.redraw(both, count, stream), sites.energies(both)
    gain, drop = (torch.sub(*each.chunk(2)) for each in (logs, energies))
    accepted = stream.uniforms(count).log_() < gain.add_(drop.hardshrink(resolution), alpha=beta)
    sites.write(states, torch.where(accepted.unsqueeze(1), both[count:], values))
    return accepted


class NeuralChains(Replicas):
    """A sweep is a move by each of a rung's networks, and then `local_sweeps` local ones."""

    def __init__(
        self,
        system: System,
        betas: Reals,
        states: Placed,
        key: int,
        update: Update,
        proposals: Sequence[Proposals],
        local_sweeps: int,
        reports: Sequence[NetworkReport] = (),
    ) -> None:
        super().__init__(system, betas, states, key, False, update)
        self._proposals, self._local_sweeps, self._reports = proposals, local_sweeps, reports
        chains, device = self.states.shape[1] * LANES, system.backend.device
        self.cost = self.cost * local_sweeps + sum(move_cost(system, own, chains) for own in proposals)
        self._rungs = list(zip(torch.as_tensor(self.states), betas.tolist(), proposals, strict=True))
        self._tallies = torch.zeros(
            (4, len(betas), len(proposals[0]), chains), dtype=torch.int64, device=device
        )
        self._offered, self._accepted, self.waits, self._longest = self._tallies
        """`waits` counts the rejections since a chain last accepted, by rung, block and chain."""
        self._stream = Stream(system.backend, key)
        self._jumps = Replayed(partial(NeuralChains._jump_all, weakref.proxy(self)), device)

    def _jump_all(self) -> None:
        taken = [
            jump(states, beta, proposal, self._stream, self.system.resolution)
            for states, beta, proposals in self._rungs
            for proposal in proposals
        ]
        accepted = torch.stack(taken).view(self.waits.shape)
        self._offered.add_(1)
        self._accepted.add_(accepted)
        self._longest.clamp_(min=self.waits.add_(1).masked_fill_(accepted, 0))

    def _move(self, count: int) -> None:
        for sweep in range(self.sweeps, self.sweeps + count):
            self._stream.key.fill_((self._key + sweep * _KEY_STRIDE) % 2**63)
            with torch.inference_mode(self._tallies.is_cpu):  # Its many small calls are then cheaper.
                self._jumps()
            if self._local_sweeps:
                self.sweeps = sweep * self._local_sweeps  # They number their random streams by it.
                super()._move(self._local_sweeps)
            self.sweeps = sweep + 1

    def reset_counts(self) -> None:
        super().reset_counts()
        self._tallies.zero_()

    def acceptance(self) -> dict[str, Reals]:
        """The rate of local moves is left out, as it would count the neural moves' changes too."""
        shares = self._accepted.sum((1, 2)).double() / self._offered.sum((1, 2))
        return {"block" if len(self._proposals[0]) > 1 else "global": shares.cpu().numpy()}

    def network(self, rung: int) -> NetworkReport | None:
        longest = {"longest_rejection": int(self._longest[rung].max())}
        return self._reports[rung].model_copy(update=longest) if self._reports else None

    def state(self) -> Arrays:
        return super().state() | {"tallies": self._tallies.cpu().numpy()}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._tallies.copy_(torch.tensor(state["tallies"]))
