"""Comparing a small system's tuned network with the exact ground level."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.blas import one_blas_thread
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.problems.pauli.exact import Vector, ground_part, matrix_of
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.measurement import ROUNDING, Measurement
from metavmc.engine.quantum.vectors import expectations, refine, state_vector
from metavmc.engine.quantum.verdict import ACCURACY, FIDELITY
from metavmc.spec.quantum import QuantumSettings

_DEGENERATE = 1e-8
"""Levels that differ by less than this share of the scale count as one."""


@dataclass(frozen=True)
class ExactComparison:
    measured: Measurement
    fidelity: float
    """The network's weight in the ground level."""
    ground_means: Reals | None
    """The observables of the network's part in the ground level, if that is nearly all of it."""
    notes: tuple[str, ...]


def compare_with_exact(
    batch: QuantumBatch,
    measured: Measurement,
    settings: QuantumSettings,
    exact: float,
    scale: float,
    may_refine: bool,
) -> ExactComparison:
    """`batch` holds one network. Sums over all states replace a measurement that they contradict.

    With `may_refine`, an RBM that falls short is first tuned further on those sums, in place.
    """
    task = batch.chains.tasks[0]
    model, size = task.model, scale or 1.0
    shifted = matrix_of(model.n, model.problem.terms.to_strings()) / model.unit
    shifted = shifted - exact * scipy.sparse.eye_array(2**model.n, format="csr")

    def compare(vector: Vector) -> tuple[float, Vector]:
        """The energy above the exact one, and the part of the vector in the ground level."""
        above = float(np.vdot(vector, shifted @ vector).real)
        return above, ground_part(shifted, vector, max(_DEGENERATE * size, 1e-13 * abs(exact)))

    def meets(tolerance: float, above: float, ground: Vector) -> bool:
        return above <= tolerance * size and 1 - float(np.vdot(ground, ground).real) <= tolerance

    with one_blas_thread, np.errstate(all="ignore"):
        above, ground = compare(vector := state_vector(batch.chains, batch.average, 0))
        wanted, missed, cause = settings.tolerance, abs(exact + above - measured.energy), None
        if (
            may_refine
            and isinstance(task.network, Rbm)
            and not meets(max(ACCURACY, 10 * wanted), above, ground)
            and refine(
                task.network, batch.average[0], shifted, lambda vector: meets(wanted / 10, *compare(vector))
            )
        ):
            above, ground = compare(vector := state_vector(batch.chains, batch.average, 0))
            cause = "Sampling left the network short of the ground state, so exact sums tuned it further"
        elif missed > 3 * measured.error + 1e-12:
            cause = "The samples missed the network's own energy by more than three error bars"
        elif above <= ACCURACY * size < abs(measured.energy - exact):
            cause = "The samples were too few for the network's accuracy"
        if cause:
            means = expectations(task, vector, settings.observables)
            measured = replace(
                measured,
                energy=exact + above,
                error=ROUNDING * abs(exact + above),
                variance=float(np.linalg.norm(shifted @ vector - above * vector) ** 2),
                means=means,
                errors=ROUNDING * np.abs(means),
                r_hat=None,
                tau=None,
            )
        fidelity, ground_means = float(np.vdot(ground, ground).real), None
        if fidelity >= FIDELITY:
            ground_means = expectations(task, ground / fidelity**0.5, settings.observables)
    notes = (f"{cause}. Its energy and observables are sums over all states.",) if cause else ()
    return ExactComparison(measured, fidelity, ground_means, notes)
