"""Draws with the weight `|psi|^2` from the network that a fine-tuning job tuned."""

import numpy as np
import torch

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.systems import SpinSystem
from metavmc.engine.networks import rbm
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.states import StoredState, load_states
from metavmc.engine.quantum.vectors import spins_of
from metavmc.engine.runtime.checkpoints import Arrays, within
from metavmc.engine.runtime.context import Context
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import unpack_problem
from metavmc.spec.sampling import TunedState


def load_network(state: TunedState, context: Context) -> Arrays:
    tensors = within(str(state.index), load_states(context, state.job_id, "state"))
    if "problem" not in tensors:
        raise InvalidInputError(f"state.index: the job kept no network for a problem {state.index}")
    return tensors


class TunedSystem(SpinSystem):
    """A problem, which gives each state its energy, and the network that gives it its weight."""

    def __init__(self, tensors: Arrays, backend: Backend) -> None:
        self.tensors = tensors
        problem = unpack_problem(tensors["problem"].tobytes())
        self.quantum = StoredState(tensors) if problem.type == "pauli" else None
        super().__init__(self.quantum.diagonal if self.quantum else problem, backend)
        self.symmetric = False  # The network need not share the problem's symmetry.
        self.is_flat |= bool(self.quantum and self.quantum.has_one_energy)


class WavefunctionSweep:
    """The move for the weight `|psi|^2`. Its replicas have one problem and one rung."""

    def __init__(self, replicas: Replicas, system: TunedSystem) -> None:
        states, key = replicas.states[0, 0], replicas.keys[0]
        self.system, self._states = system, states
        self._chains, self._parameters = self._first_chains(system, len(states), key)
        self._key, self._cumulative = key, None
        if system.quantum and system.quantum.is_rotated and system.quantum.probabilities is not None:
            self._cumulative = system.quantum.probabilities.cumsum()
        self.cost = self._chains.tasks[0].work(self._chains.spins.shape[2]) / 8 + 50_000
        by_group = torch.unflatten(self._chains.spins[0, : system.n + 1], 1, (-1, LANES))
        self._spins = system.put(by_group[:, : len(states)])
        """A view of the chains' own spins, shaped (site, group, lane)."""
        if system.quantum and not replicas.step:  # Only its own first states lie in its sector.
            self._copy_states()
        self._spins[:] = states[:, : len(self._spins)].swapaxes(0, 1)

    @staticmethod
    def _first_chains(system: TunedSystem, blocks: int, key: int) -> tuple[Chains, torch.Tensor]:
        if system.quantum:
            return system.quantum.chains(blocks * LANES, key, system.backend)
        parameters = rbm.from_weights(system.tensors)
        task = ClassicalTask(system.model, parameters.shape[1] - 1, np.random.default_rng(key), key)
        chains = task.chains([task], blocks * LANES, system.backend)
        return chains, chains.stack([parameters])

    @torch.no_grad()
    def apply(self, steps: range, threads: int) -> None:
        chains = self._chains
        if self._cumulative is not None:  # The network's spins are not Z, so each draw is a fresh, exact one.
            rng, shape = np.random.default_rng([self._key % 2**64, steps.stop]), self._spins.shape[1:]
            numbers = self._cumulative.searchsorted(rng.random(shape).ravel() * self._cumulative[-1])
            self._spins[1:] = self.system.put(spins_of(numbers, self.system.n).T.reshape(-1, *shape))
        elif isinstance(chains, QuantumChains):
            chains.sweeps = steps.start + 1  # At 0, they would add a burn-in of their own.
            chains.sweep(self._parameters, len(steps))
        else:
            chains.backend.rbm.sweep(
                self._parameters, chains.sizes, chains.spins, chains.keys, steps.start, len(steps)
            )
        self._copy_states()

    def _copy_states(self) -> None:
        self._states[:, : len(self._spins)] = self._spins.swapaxes(0, 1)
