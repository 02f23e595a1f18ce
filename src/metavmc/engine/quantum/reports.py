"""From an assessed network to a result in the user's basis and units."""

from collections.abc import Sequence

import numpy as np

from metavmc.engine.quantum.assessment import Assessment
from metavmc.engine.quantum.candidates import CandidatePool
from metavmc.engine.quantum.observables import BUILT_IN, constant_of, size_of
from metavmc.engine.quantum.scale import v_score
from metavmc.spec.jobs import FineTune
from metavmc.spec.pauli import AXES
from metavmc.spec.quantum import QuantumResult, Sector
from metavmc.spec.results import Variational
from metavmc.spec.starts import Estimate


def _advice(spec: FineTune, network: str, is_cut_short: bool) -> str:
    """How this job could get a more accurate state."""
    if spec.steps != "auto":
        return "raise steps, or leave them on auto"
    if spec.quantum.network == "rbm":
        return "set a time_limit, and leave quantum.network on auto"
    if spec.time_limit and (is_cut_short or network == "rbm"):
        return "raise time_limit"
    if network == "rbm":
        return "set a time_limit of some minutes, in which a stronger network takes over"
    return "raise hidden or samples"


class Report:
    def __init__(
        self, pool: CandidatePool, assessment: Assessment, spec: FineTune, is_cut_short: bool
    ) -> None:
        self._advice = _advice(spec, assessment.task.network.name, is_cut_short)
        self._pool, self._assessment, self._model = pool, assessment, pool.model
        measured = assessment.measured
        # States that no sample reached can still move the energy by about one flip in all the samples.
        unseen = assessment.evidence.scale / pool.model.n / measured.samples
        error = pool.model.unit * max(measured.error, unseen)
        self.energy = Estimate(mean=self._in_units(measured.energy), error=error)
        self._sectors = {key: trend for key, trend in pool.sector_trends().items() if trend.energy < np.inf}

    def _in_units(self, energy: float) -> float:
        return self._model.offset + self._model.unit * energy

    def fields(self, more_notes: Sequence[str]) -> dict[str, object]:
        """Those of a problem's result."""
        quantum, energy, measured = self._quantum(), self.energy, self._assessment.measured
        notes = [
            f"Not converged, so the energy is only an upper bound: {reason}." for reason in quantum.reasons
        ]
        notes += self._assessment.notes
        close = [
            sector
            for sector, trend in self._sectors.items()
            if sector != self._assessment.task.sector
            and trend.may_lie_below(measured.energy + 3 * measured.error, self._pool.landscape.flip_energy)
        ]
        if close:
            notes.append(
                f"The sector {close[0]} is too close in energy to tell apart, and its observables may differ."
            )
        return {
            "value": energy.mean,
            "variational": Variational(**dict(energy), best=energy.mean),
            "found_by": "variational",
            "stage_values": {"variational": energy.mean},
            "quantum": quantum,
            "notes": [*notes, *more_notes],
        }

    def _sector(self) -> Sector | None:
        task, axes = self._assessment.task, self._model.basis.axes[:, :, 2]
        if task.network.conserved is None or task.sector is None:
            return None
        energies = {sector: self._in_units(trend.energy) for sector, trend in self._sectors.items()}
        return Sector(
            conserved=task.network.conserved,
            axis=axes[0].tolist() if np.all(axes == axes[0]) else None,
            value=task.sector,
            energies=energies | {task.sector: self.energy.mean},
        )

    def _quantum(self) -> QuantumResult:
        model, measured, evidence = self._model, self._assessment.measured, self._assessment.evidence
        observables, exact = self._pool.settings.observables, evidence.exact
        scale = evidence.scale if evidence.scale > 1e-9 * self._pool.landscape.flip_energy else None
        pairs = zip(measured.means.tolist(), measured.errors.tolist(), strict=True)
        means = [Estimate(mean=mean, error=error) for mean, error in pairs]
        named = {
            name: Estimate(mean=constant_of(strings) + size * found.mean, error=size * found.error)
            for (name, strings), found in zip(observables.items(), means[BUILT_IN:], strict=False)
            for size in [size_of(strings)]
        }
        sites = means[BUILT_IN + len(observables) :]
        return QuantumResult(
            converged=not self._assessment.doubts,
            reasons=[
                doubt.reason + doubt.needs_accuracy * f"; {self._advice}" for doubt in self._assessment.doubts
            ],
            energy_per_spin=Estimate(mean=self.energy.mean / model.n, error=self.energy.error / model.n),
            variance=measured.variance * model.unit**2,
            energy_scale=evidence.scale * model.unit,
            v_score=scale and v_score(model.n, measured.variance, scale),
            r_hat=measured.r_hat,
            tau=measured.tau,
            samples=measured.samples,
            exact=None if exact is None else self._in_units(exact),
            relative_error=None if exact is None else scale and (measured.energy - exact) / scale,
            sign_free=not self._pool.signed,
            sector=self._sector(),
            network=self._assessment.task.description(),
            correlations={2 * axis: mean for axis, mean in zip(AXES, means, strict=False)},
            magnetization=dict(zip(AXES, means[3:BUILT_IN], strict=True)),
            observables=named,
            site_magnetization={axis: sites[first::3] for first, axis in enumerate(AXES)},
        )
