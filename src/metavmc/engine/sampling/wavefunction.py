"""Draws with the weight `|psi|^2` from the network that a fine-tuning job tuned."""

import numpy as np
import safetensors.numpy
import torch

from metavmc.engine.checkpoints import Arrays, within
from metavmc.engine.context import Context
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.kernels.replica_numba import States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.sampling.chains import Sampler
from metavmc.engine.sampling.systems import SpinSystem
from metavmc.engine.vmc import chains, rbm
from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.problems import Ising, MaxCut, Qubo, unpack_problem
from metavmc.spec.sampling import TunedState


class Wavefunction(SpinSystem):
    """A problem, which gives each state its energy, and the network that gives it its weight."""

    def __init__(self, state: TunedState, context: Context) -> None:
        try:
            stored = safetensors.numpy.load(context.load_artifact(state.job_id, "weights.safetensors"))
        except NotFoundError as error:
            raise InvalidInputError(
                f"state.job_id: name a finished fine_tune job with weights; {error}"
            ) from None
        if "problem" not in (tensors := within(str(state.index), stored)):
            raise InvalidInputError(f"state.index: the job kept no network for a problem {state.index}")
        if not isinstance(problem := unpack_problem(tensors["problem"].tobytes()), MaxCut | Qubo | Ising):
            raise InvalidInputError(f"state.index: states of a {problem.type} problem have no energy")
        super().__init__(problem)
        self.parameters = rbm.from_weights(tensors)
        self.symmetric = False  # The network need not share the problem's symmetry.


class WavefunctionChains(Sampler):
    def __init__(self, system: Wavefunction, states: States, key: int) -> None:
        self.system, self.betas, self.states = system, np.zeros(1), states[None].copy()
        task = chains.Task(system.model, system.parameters.shape[1] - 1, np.random.default_rng(key), key)
        self._chains = chains.Chains([task], len(states) * LANES, NUMBA)
        self._parameters = self._chains.stack([system.parameters])
        self.cost = task.work(self._chains.spins.shape[2]) / 8 + 50_000
        self._spins = self._chains.spins.numpy()[0, : system.n + 1, : len(states) * LANES]
        self.restore(self.state())

    @torch.no_grad()
    def advance(self, sweeps: int) -> None:
        own = self._chains
        NUMBA.rbm.sweep(self._parameters, own.sizes, own.spins, own.keys, self.sweeps, sweeps)
        self.sweeps += sweeps
        self.states[0, :, : len(self._spins)] = self._spins.reshape(len(self._spins), -1, LANES).swapaxes(
            0, 1
        )

    def state(self) -> Arrays:
        return {"states": self.states, "clocks": np.array([self.sweeps])}

    def restore(self, state: Arrays) -> None:
        self.states[:], self.sweeps = state["states"], int(state["clocks"][0])
        self._spins[:] = np.concatenate(self.states[0, :, : len(self._spins)], axis=1)
