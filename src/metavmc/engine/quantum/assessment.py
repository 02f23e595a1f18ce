"""Gathering the evidence on a tuned network, and allowing for its bias in the observables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.candidates import CandidatePool
from metavmc.engine.quantum.exact_comparison import compare_with_exact
from metavmc.engine.quantum.measurement import Measurement
from metavmc.engine.quantum.observables import name_of
from metavmc.engine.quantum.projection import RARE, Projection, project
from metavmc.engine.quantum.scale import v_score
from metavmc.engine.quantum.stopping import Trend
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.quantum.verdict import (
    ACCURACY,
    OBSERVABLE_ERROR,
    BiasEvidence,
    Doubt,
    Evidence,
    bias_doubts,
    doubts,
)

_CORRECTION_ERROR = 0.25
"""The share of a correction that goes into the error: for its second order, and for paths that end early."""
_ENERGY_BIAS_FACTOR = 1.5
"""The projection finds at least two thirds of the energy's bias. The rest decays within a time step."""
_TOLERANCE_SLACK = 3
_LANCZOS_ERROR = 1e-4
_MOST_PROJECTED_V_SCORE = 0.03
"""Past this, a network is too far from the ground state for a correction of first order."""
_ORDERED = 0.3
"""The mean square of the spins' means from which a state and its mirror image are far apart."""


@dataclass(frozen=True)
class Assessment:
    task: QuantumTask
    measured: Measurement
    """Its observables allow for the network's bias, where that could be measured."""
    evidence: Evidence
    doubts: list[Doubt]
    notes: tuple[str, ...] = ()

    def needs_steps(self, tolerance: float, has_tuned: bool = True) -> bool:
        """Whether more steps could make it converge, or tuning only seemed to have reached the tolerance.

        A few steps' samples can miss rare states, and with them most of the variance.
        """
        if self.doubts:
            return not any(doubt.permanent for doubt in self.doubts)
        own, slack = self.evidence, _TOLERANCE_SLACK if has_tuned else 1
        if has_tuned and own.exact is not None:
            return False
        return v_score(own.n, own.variance, own.scale) > slack * tolerance

    @property
    def needs_accuracy(self) -> bool:
        """With signs, a lower energy is all that can be had."""
        return bool(self.doubts) and (
            self.evidence.signed or any(doubt.needs_accuracy for doubt in self.doubts)
        )


def _evidence(pool: CandidatePool, task: QuantumTask, measured: Measurement) -> Evidence:
    model, scale = pool.model, pool.landscape.scale(measured.energy)
    reach = measured.energy - ACCURACY * scale - 3 * measured.error
    others = (pair for pair in pool.sector_trends().items() if pair[0] != task.sector)
    is_ordered = np.square(measured.pattern).mean() > _ORDERED
    has_mirror = is_ordered and not model.is_flip_symmetric and len(model.translations) == 1
    searched = pool.settings.magnetization == "auto"
    return Evidence(
        n=model.n,
        unit=model.unit,
        scale=scale,
        energy=measured.energy,
        error=measured.error,
        variance=measured.variance,
        r_hat=measured.r_hat,
        signed=pool.signed,
        stiff=pool.landscape.flip_energy < 1,
        product_energy=float(pool.landscape.product_states.energies[0]) if searched else None,
        untried=pool.untried,
        tunnelling=pool.landscape.tunnelling,
        open_sector=next(
            (key for key, trend in others if trend.may_lie_below(reach, pool.landscape.flip_energy)), None
        ),
        weakest_breaking=model.weakest_breaking,
        mirror_splitting=model.mirror_splitting(measured.pattern) if has_mirror else np.inf,
    )


def _with_bias_doubts(
    pool: CandidatePool,
    found: Assessment,
    energy_bias: float = 0,
    decorrelated: bool = True,
    rival_spread: float = 0,
) -> Assessment:
    errors, evidence = found.measured.errors, found.evidence
    bias = BiasEvidence(
        energy_bias=energy_bias,
        decorrelated=decorrelated,
        rival_spread=rival_spread,
        least_certain=name_of(int(errors.argmax()), pool.settings.observables),
        observable_error=float(errors.max()),
    )
    return replace(found, doubts=[*found.doubts, *bias_doubts(bias, evidence.scale, evidence.unit)])


def assess_exactly(
    pool: CandidatePool, batch: QuantumBatch, measured: Measurement, exact: float, may_refine: bool
) -> Assessment:
    """`batch` holds the one network. Refining changes its weights."""
    task, scale = batch.chains.tasks[0], pool.landscape.scale(exact)
    compared = compare_with_exact(batch, measured, pool.settings, exact, scale, may_refine)
    measured = compared.measured
    evidence = _evidence(pool, task, measured)
    evidence = replace(evidence, scale=scale, exact=exact, fidelity=compared.fidelity)
    found = Assessment(task, measured, evidence, list(doubts(evidence)), compared.notes)
    if compared.ground_means is None:
        return found
    # The means become exact. Their errors still reach towards the network's own, which is what is stored.
    errors = np.hypot(_CORRECTION_ERROR * (compared.ground_means - measured.means), _LANCZOS_ERROR)
    return _with_bias_doubts(
        pool, replace(found, measured=replace(measured, means=compared.ground_means, errors=errors))
    )


def _rival_spreads(pool: CandidatePool, measured: Measurement, others: Sequence[Measurement]) -> Reals:
    """Half the largest difference, beyond noise, from the observables of networks that may be as low."""
    reach = measured.energy + 3 * measured.error + ACCURACY * pool.landscape.scale(measured.energy)
    trends = [Trend(energy=other.energy, error=other.error, variance=other.variance) for other in others]
    rivals = compress(others, [trend.may_lie_below(reach, pool.landscape.flip_energy) for trend in trends])
    excess = [
        np.square(rival.means - measured.means) - 9 * (rival.errors**2 + measured.errors**2)
        for rival in rivals
    ]
    return np.asarray(np.sqrt(np.max([np.zeros_like(measured.means), *excess], 0)) / 2)


def _rare_state_bias(measured: Measurement, unit: float) -> Reals:
    """The bias that rare states may hide from the projection.

    It goes as their amplitude, and is largest for a small mean, which can stem from such states alone.
    An error in an amplitude shows in the variance, unless the state is too rare for that too.
    """
    amplitude = min(RARE, measured.variance**0.5 / unit + 2 / measured.samples**0.5) / 4
    is_small = (measured.means != 0) & (np.abs(measured.means) < 4 * RARE)
    return np.where(is_small, amplitude, amplitude / 3)


def _with_projection(
    pool: CandidatePool, found: Assessment, spreads: Reals, projected: Projection
) -> Assessment:
    measured = found.measured
    errors = measured.errors, projected.errors, spreads, _rare_state_bias(measured, found.task.flip_energy)
    squares = sum(np.square(error) for error in (_CORRECTION_ERROR * projected.corrections, *errors))
    corrected = replace(measured, means=measured.means + projected.corrections, errors=np.sqrt(squares))
    found = replace(found, measured=corrected)
    energy_bias = _ENERGY_BIAS_FACTOR * projected.energy_bias + 3 * math.hypot(
        projected.energy_error, measured.error
    )
    return _with_bias_doubts(pool, found, energy_bias, projected.decorrelated, float(spreads.max()))


def assess_by_projection(
    pool: CandidatePool,
    batch: QuantumBatch,
    measured: Measurement,
    rivals: Sequence[Measurement],
    *,
    may_go_on: bool,
    duration: float,
    out_of_time: Callable[[], bool],
) -> Assessment:
    """`batch` holds the one network. The costly projection is left out if more steps are due anyway."""
    task, observables = batch.chains.tasks[0], pool.settings.observables
    evidence = _evidence(pool, task, measured)
    found = Assessment(task, measured, evidence, list(doubts(evidence)))
    is_far = found.doubts and v_score(evidence.n, measured.variance, evidence.scale) > _MOST_PROJECTED_V_SCORE
    if pool.signed or is_far or (may_go_on and found.needs_steps(pool.settings.tolerance)):
        return found
    spreads = np.maximum(_rival_spreads(pool, measured, rivals), pool.landscape.tunnelling / 2)
    conclude = partial(_with_projection, pool, found, spreads)

    def suffices(projected: Projection) -> bool:
        """Whether it raises no doubt, or none that more paths could lift."""
        is_precise = projected.errors.max() <= 0.4 * OBSERVABLE_ERROR
        is_precise &= projected.energy_error <= 0.1 * ACCURACY * evidence.scale
        return is_precise or conclude(projected).doubts == found.doubts

    projected = project(batch.chains, batch.average, observables, measured, duration, suffices, out_of_time)
    if projected is None:
        late = Doubt("no time was left to measure the network's bias", permanent=True)
        return replace(found, doubts=[*found.doubts, late])
    return conclude(projected)
