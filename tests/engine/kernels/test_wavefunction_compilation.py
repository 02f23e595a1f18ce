"""The wavefunctions' Triton kernels compile for an H100 at the sizes of real jobs."""

import numpy as np
import pytest
import torch
from tests.engine.kernels.compiled import compiled

from metavmc.engine.kernels.backends import Backend

TRITON = Backend("triton", torch.device("cpu"))
WHOLE, HALF = torch.zeros(16, dtype=torch.int64), torch.zeros(16, dtype=torch.int32)


def launches(shapes=((56, 64, 1), (104, 112, 2))):
    for sites, units, parts in shapes:
        weights, spins = torch.zeros(2, sites, parts * units), torch.zeros(2, sites, 128)
        TRITON.rbm.sweep(weights, WHOLE, spins, WHOLE, 0, 1)
        TRITON.rbm.energies(WHOLE, HALF, weights, spins)
        TRITON.pauli.sweep(weights, parts, WHOLE, WHOLE.bool(), HALF, spins, WHOLE, 0, 1)
        TRITON.pauli.measure(weights, parts, WHOLE, WHOLE, HALF, weights, 1, spins)
        TRITON.pauli.evolve(weights, parts, WHOLE, WHOLE, HALF, weights, spins, WHOLE, 0, 0.25)
        TRITON.sr.derivatives(torch.zeros(2, 64, sites, dtype=torch.int64), spins, weights.mT.contiguous())
    graph = (
        np.zeros(4, np.int32),
        np.zeros(2, np.int32),
        np.zeros(2, np.float32),
        np.ones(3, np.float32),
        np.arange(2),
    )
    layers, drives = np.zeros((24, 4), np.float32), np.zeros((3, 32), np.float32)
    for taped in (False, True):
        _, backward = TRITON.relaxation.relax([graph], [layers], [drives], taped, TRITON.device)
    backward([drives])


def every_width():
    """For reading by hand; see `compiled`."""
    launches([(104, units, parts) for units in (16, 32, 208, 304, 816, 4112) for parts in (1, 2)])


def test_the_kernels_compile_and_stay_in_registers():
    pytest.importorskip("triton")
    for kernel in compiled(launches):
        assert kernel.spilled <= 32, kernel  # The sine of a huge angle uses that much.
