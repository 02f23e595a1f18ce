"""Exact sums over all states of a small RBM, written apart from the engine to check it."""

import itertools
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from metavmc.engine.kernels.backends import NUMBA, TORCH, Backend, select_backend
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.classical import ClassicalChains, ClassicalTask
from metavmc.engine.vmc.estimators import RbmSamples
from metavmc.spec.problems import Ising


def interpreted():
    """Triton's interpreter, whose time goes by the number of programs and of calls to helpers."""
    from triton.runtime import interpreter

    backend, call, patched = (
        Backend("triton", torch.device("cpu")),
        interpreter.InterpretedFunction.__call__,
        set(),
    )
    backend.rbm.TILE = 2**19

    def patch_once(function, *arguments, **named):
        if function in patched:
            return function.rewrite()(*arguments, **named)
        patched.add(function)
        return call(function, *arguments, **named)

    interpreter.InterpretedFunction.__call__ = patch_once
    return backend


def backends(chosen):
    return pytest.mark.parametrize("backend", chosen, ids=lambda each: f"{each.name}-{each.device.type}")


COMPILED = [NUMBA, TORCH, *([select_backend("cuda")] if torch.cuda.is_available() else [])]
BACKENDS = [*COMPILED, *([interpreted()] if len(COMPILED) == 2 and find_spec("triton") else [])]
every_backend, compiled_backends = backends(BACKENDS), backends(COMPILED)
tuned_backends = backends([each for each in BACKENDS if each != TORCH])


def glass(n, seed, fields=True):
    rng = np.random.default_rng(seed)
    couplings = [(i, j, rng.normal()) for i, j in itertools.combinations(range(n), 2)]
    return SpinModel.of(
        Ising(n=n, couplings=couplings, fields=rng.normal(size=n).tolist() if fields else None)
    )


def all_states(n):
    """Shaped (state, n + 1), with the constant spin first. A state's index is its spins in binary."""
    return np.array([(1, *state) for state in itertools.product((-1, 1), repeat=n)], np.int8)


def probabilities(matrix):
    matrix = np.asarray(matrix, np.float64)
    inputs = all_states(len(matrix) - 1) @ matrix
    log_weights = 2 * (inputs[:, 0] + np.logaddexp(inputs[:, 1:], -inputs[:, 1:]).sum(1))
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def mean_energy(model, matrix):
    return probabilities(matrix) @ model.energies(all_states(model.n))


def finite_differences(function, point, width=1e-5):
    point = np.asarray(point, np.float64)
    nudges = width * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + nudge) - function(point - nudge)) / (2 * width) for nudge in nudges]
    return np.reshape(slopes, point.shape + np.shape(slopes[0]))


def chains_for(models, hidden, samples, backend, seed=0):
    rngs = np.random.default_rng(seed).spawn(len(models))
    return ClassicalChains(
        [ClassicalTask.of(model, hidden, rng) for model, rng in zip(models, rngs, strict=True)],
        samples,
        backend,
    )


class Enumeration:
    """The engine's estimators and kernels on every state at its exact probability, in place of samples."""

    def __init__(self, models, hidden, backend):
        self.n, self.hidden = models[0].n, hidden
        self.chains = chains_for(models, hidden, 2**self.n, backend)
        self.chains.spins[:, : self.n + 1] = torch.from_numpy(all_states(self.n).T)

    def stack(self, matrix):
        return self.chains.stack([torch.tensor(matrix, dtype=torch.float32)] * len(self.chains.tasks))

    def unpadded(self, stacked):
        return stacked[:, : self.n + 1, : self.hidden + 1].cpu().double().numpy()

    def __call__(self, parameters):
        chains, kernels = self.chains, self.chains.backend.rbm
        features = kernels.sweep(parameters, chains.sizes, chains.spins, chains.keys, 0, 0)
        energies = kernels.energies(*chains.couplings, chains.spins)
        weights = np.array([probabilities(matrix) for matrix in self.unpadded(parameters)])
        shares = torch.tensor(weights).to(energies)
        return RbmSamples(chains.backend, energies, shares, chains.sizes, chains.spins, features)
