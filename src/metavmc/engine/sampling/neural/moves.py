"""Metropolis-Hastings moves whose proposals come from networks."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.local_sweep import LocalSweep, sweep_cost
from metavmc.engine.mcmc.moves import Cycle, Move
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import moves_for
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.proposal import Proposal, Proposals
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.runtime.replay import Replayed
from metavmc.spec.sampling import Update

REJECTIONS, LONGEST_REJECTION = 2, 3
"""Rows of a neural move's counts: the rejections since a chain last accepted, and the most in a row."""
_MOST_SWEEPS = 200
_KEY_STRIDE = 0x2545F4914F6CDD1D


def move_name(blocks: int) -> str:
    return "block" if blocks > 1 else "global"


def move_cost(system: System, proposals: Proposals, chains: int) -> float:
    energy_cost = system.backend.on_host * chains / 8 * system.energy_cost / system.n
    return sum(each.network.draw_cost(2 * chains) + each.sites.n * energy_cost for each in proposals)


def balanced_sweeps(system: System, proposals: Proposals, chains: int) -> int:
    """The local sweeps that take as long as a neural move, so that a useless one wastes half at most."""
    sweeps = move_cost(system, proposals, chains) / sweep_cost(system, chains // LANES)
    return int(np.clip(sweeps, 1, _MOST_SWEEPS))


def redraw(
    states: Tensor, beta: float, proposal: Proposal, stream: DeviceStream, resolution: float
) -> Tensor:
    """Offer each chain of `states` (group, site, lane) a new state, in place. Give those that accepted.

    A chain goes from s to s' with the probability `min(1, exp(-beta (E' - E)) g(s) / g(s'))`. A block's
    move reads only the block and its boundary.
    """
    sites, values = proposal.sites, proposal.sites.read(states)
    both, count = torch.cat([values, values]), values.shape[0]
    logs, energies = proposal.redraw(both, count, stream), sites.energies(both)
    gain, drop = (torch.sub(*each.chunk(2)) for each in (logs, energies))
    accepted = stream.uniforms(count).log_() < gain.add_(drop.hardshrink(resolution), alpha=beta)
    sites.write(states, torch.where(accepted.unsqueeze(1), both[count:], values))
    return accepted


def _redraw_all(
    rungs: list[tuple[Tensor, float, Proposals]],
    stream: DeviceStream,
    resolution: float,
    counts: list[Tensor],
) -> None:
    accepted, offered, rejections, longest = counts
    each = [redraw(states, beta, one, stream, resolution) for states, beta, own in rungs for one in own]
    taken = torch.stack(each).view(accepted.shape)
    offered.add_(1)
    accepted.add_(taken)
    longest.clamp_(min=rejections.add_(1).masked_fill_(taken, 0))


class NeuralMove:
    """One step offers each chain a draw from each of its rung's networks. A GPU replays it as one graph."""

    def __init__(self, replicas: Replicas, system: System, proposals: Sequence[Proposals]) -> None:
        """The replicas have the one problem that the networks are for."""
        (self._key,), blocks, self._backend = replicas.keys, len(proposals[0]), system.backend
        self.cost = sum(move_cost(system, own, replicas.chains) for own in proposals)
        counts = torch.as_tensor(replicas.counter(move_name(blocks), [system], 4, (blocks, replicas.chains)))
        rungs = list(
            zip(torch.as_tensor(replicas.states[0]), replicas.betas.tolist(), proposals, strict=True)
        )
        self._stream = DeviceStream(system.backend, self._key)
        step = partial(_redraw_all, rungs, self._stream, system.resolution, list(counts))
        self._step = Replayed(step, system.backend.device)

    def apply(self, steps: range, threads: int) -> None:
        for step in steps:
            self._stream.key.fill_((self._key + step * _KEY_STRIDE) % 2**63)
            with torch.inference_mode(self._backend.on_host):  # Its many small calls are then cheaper.
                self._step()


def neural_moves(
    replicas: Replicas, system: System, proposals: Sequence[Proposals], update: Update, sweeps: int
) -> list[Move]:
    """A neural move, and then so many local sweeps."""
    neural, local = NeuralMove(replicas, system, proposals), moves_for(update, replicas, [system])
    for move in local:
        if isinstance(move, LocalSweep):  # Counting would cut each step's one call into several.
            move.counts_acceptance = False
    return [neural, Cycle(local, sweeps)] if sweeps else [neural]
