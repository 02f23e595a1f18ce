"""Draws with the weight `|psi|^2` from the network that a fine-tuning job tuned."""

import numpy as np
import torch

from metavmc.engine.kernels.arrays import States
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Sampler
from metavmc.engine.mcmc.systems import SpinSystem
from metavmc.engine.networks import rbm
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.states import StoredState, load_states
from metavmc.engine.quantum.vectors import spins_of
from metavmc.engine.runtime.checkpoints import Arrays, within
from metavmc.engine.runtime.context import Context
from metavmc.engine.vmc import chains
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import unpack_problem
from metavmc.spec.sampling import TunedState


def load_network(state: TunedState, context: Context) -> Arrays:
    tensors = within(str(state.index), load_states(context, state.job_id, "state"))
    if "problem" not in tensors:
        raise InvalidInputError(f"state.index: the job kept no network for a problem {state.index}")
    return tensors


class Wavefunction(SpinSystem):
    """A problem, which gives each state its energy, and the network that gives it its weight."""

    def __init__(self, tensors: Arrays, backend: Backend) -> None:
        self.tensors = tensors
        problem = unpack_problem(tensors["problem"].tobytes())
        self.quantum = StoredState(tensors) if problem.type == "pauli" else None
        super().__init__(self.quantum.diagonal if self.quantum else problem, backend)
        self.parameters = rbm.from_weights(tensors)
        self.symmetric = False  # The network need not share the problem's symmetry.
        self.is_flat |= bool(self.quantum and self.quantum.has_one_energy)


class WavefunctionChains(Sampler):
    def __init__(self, system: Wavefunction, states: States, key: int) -> None:
        self.system, self.betas, self.states = system, np.zeros(1), system.put(states[None].copy())
        self._chains, self._parameters = self._begin(system, len(states), key)
        self._key, self._cumulative = key, None
        if system.quantum and system.quantum.is_turned and system.quantum.probabilities is not None:
            self._cumulative = system.quantum.probabilities.cumsum()
        self.cost = self._chains.tasks[0].work(self._chains.spins.shape[2]) / 8 + 50_000
        by_group = torch.unflatten(self._chains.spins[0, : system.n + 1], 1, (-1, LANES))
        self._spins = system.put(by_group[:, : len(states)])
        """A view of the chains' own spins, shaped (site, group, lane)."""
        if system.quantum:  # Only its own first states lie in its sector.
            self._copy_states()
        self.restore(self.state())

    @staticmethod
    def _begin(system: Wavefunction, blocks: int, key: int) -> tuple[chains.Chains, torch.Tensor]:
        if system.quantum:
            return system.quantum.chains(blocks * LANES, key, system.backend)
        task = ClassicalTask(system.model, system.parameters.shape[1] - 1, np.random.default_rng(key), key)
        own = task.chains([task], blocks * LANES, system.backend)
        return own, own.stack([system.parameters])

    @torch.no_grad()
    def advance(self, sweeps: int) -> None:
        own = self._chains
        if self._cumulative is not None:  # The network's spins are not Z, so each draw is a fresh, exact one.
            rng, shape = (
                np.random.default_rng([self._key % 2**64, self.sweeps + sweeps]),
                self._spins.shape[1:],
            )
            numbers = self._cumulative.searchsorted(rng.random(shape).ravel() * self._cumulative[-1])
            self._spins[1:] = self.system.put(spins_of(numbers, self.system.n).T.reshape(-1, *shape))
        elif isinstance(own, QuantumChains):
            own.sweeps = self.sweeps + 1  # At 0, they would add a burn-in of their own.
            own.sweep(self._parameters, sweeps)
        else:
            own.backend.rbm.sweep(self._parameters, own.sizes, own.spins, own.keys, self.sweeps, sweeps)
        self.sweeps += sweeps
        self._copy_states()

    def _copy_states(self) -> None:
        self.states[0, :, : len(self._spins)] = self._spins.swapaxes(0, 1)

    def state(self) -> Arrays:
        return {"states": fetch(self.states), "clocks": np.array([self.sweeps])}

    def restore(self, state: Arrays) -> None:
        self.states[:], self.sweeps = self.system.put(state["states"]), int(state["clocks"][0])
        self._spins[:] = self.states[0, :, : len(self._spins)].swapaxes(0, 1)
