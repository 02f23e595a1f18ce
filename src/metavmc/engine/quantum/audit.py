"""A small system's tuned network beside the exact ground level."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from metavmc.engine.classical.sdp_budget import one_blas_thread
from metavmc.engine.quantum.batches import Batch
from metavmc.engine.quantum.exact import Vector, ground_energy, ground_weight, matrix_of
from metavmc.engine.quantum.measurement import Measured
from metavmc.engine.quantum.vectors import refine, state_vector, summed
from metavmc.spec.quantum import AUTO_EXACT_SPINS, QuantumSettings
from metavmc.spec.settings import unless_auto

ACCURACY = 1e-3
"""The relative error in the energy that a converged result is held to."""
_QUICK_SPINS = 10
_DEGENERATE = 1e-8
"""Levels that differ by less than this share of the energy count as one."""


@dataclass(frozen=True)
class Audit:
    measured: Measured
    exact: float | None = None
    """The ground energy, normalised."""
    fidelity: float | None = None
    """The network's weight in the ground level."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        batch: Batch,
        column: int,
        measured: Measured,
        settings: QuantumSettings,
        hurried: bool,
        may_refine: bool,
    ) -> "Audit":
        """Exact sums replace samples that they contradict. Refining changes `batch.average`."""
        task = batch.chains.tasks[column]
        model, most = task.model, _QUICK_SPINS if hurried else AUTO_EXACT_SPINS
        if not settings.exact or (settings.exact == "auto" and model.n > most):
            return cls(measured)
        traceless = model.problem.model_copy(update={"offset": 0.0})
        exact = ground_energy(traceless, unless_auto(settings.magnetization)) / model.unit
        excess = matrix_of(model.n, traceless.terms.to_strings()) / model.unit
        excess = excess - exact * scipy.sparse.eye_array(2**model.n, format="csr")
        size = max(abs(exact), 1) * model.ordinary_share

        def judge(vector: Vector) -> tuple[float, float]:
            above = float(np.vdot(vector, excess @ vector).real)
            return above, ground_weight(excess, vector, max(_DEGENERATE * size, 1e-13 * abs(exact)))

        def meets(tolerance: float, above: float, fidelity: float) -> bool:
            return above <= tolerance * size and 1 - fidelity <= tolerance

        with one_blas_thread, np.errstate(all="ignore"):
            above, fidelity = judge(vector := state_vector(batch.chains, batch.average, column))
            wanted, parameters = settings.tolerance, batch.average[column]
            if (
                may_refine
                and task.network().type != "module"
                and not meets(max(ACCURACY, 10 * wanted), above, fidelity)
                and refine(task, parameters, excess, lambda vector: meets(wanted / 10, *judge(vector)))
            ):
                fidelity = judge(vector := state_vector(batch.chains, batch.average, column))[1]
                cause = "Sampling left the network short of the ground state, so exact sums tuned it further"
            elif abs(exact + above - measured.energy.mean[0]) > 3 * measured.energy.error[0] + 1e-12:
                cause = "The samples missed the network's own energy by more than three error bars"
            else:
                return cls(measured, exact, fidelity)
            note = f"{cause}. Its energy and observables are sums over all states."
            return cls(summed(task, vector, settings.observables, measured), exact, fidelity, (note,))
