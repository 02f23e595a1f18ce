"""From a contest's winner and its measurement to a result in the user's basis and units, with a verdict."""

from collections.abc import Iterator, Sequence

import numpy as np

from metavmc.engine.quantum.audit import ACCURACY, Audit
from metavmc.engine.quantum.contest import Contest, Entrant, Standing
from metavmc.engine.quantum.gaps import small_gaps
from metavmc.engine.quantum.measurement import Reals
from metavmc.spec.pauli import AXES
from metavmc.spec.quantum import QuantumResult, Sector
from metavmc.spec.results import Variational
from metavmc.spec.starts import Estimate

V_SCORE = 3e-3
"""Where the exact energy is unknown. The relative error is mostly a tenth to a half of the V-score."""
R_HAT = 1.2
FIDELITY = 0.99


def _estimates(means: Reals, errors: Reals) -> list[Estimate]:
    return [
        Estimate(mean=mean, error=error) for mean, error in zip(means.tolist(), errors.tolist(), strict=True)
    ]


class Report:
    def __init__(self, contest: Contest, winner: Entrant, audit: Audit) -> None:
        measured, model = audit.measured, contest.model
        self._contest, self._winner, self._measured, self._model = contest, winner, measured, contest.model
        self._mean, self._error = float(measured.energy.mean[0]), float(measured.energy.error[0])
        self.energy = Estimate(
            mean=self._in_units(self._mean), error=model.unit * max(self._error, measured.unseen)
        )
        self._variance = float(measured.energy.variance.sum())
        self._v_score = model.n * self._variance / self._mean**2 if abs(self._mean) > 1e-9 else None
        r_hats = np.append(measured.energy.r_hat[0], measured.means.r_hat)
        self._r_hat = None if np.isnan(r_hats).all() else float(np.nanmax(r_hats))
        self._exact, self._fidelity, self._notes = audit.exact, audit.fidelity, audit.notes
        self._best_by_sector: dict[int | None, Standing] = {}
        for entrant in sorted(contest.entrants, key=lambda entrant: entrant.standing.energy):
            self._best_by_sector.setdefault(entrant.task.sector, entrant.standing)

    def _in_units(self, energy: float) -> float:
        return self._model.offset + self._model.unit * energy

    def _rivals(self, margin: float) -> list[int | None]:
        """The other sectors whose true energy may lie this far below the winner's."""
        others = (pair for pair in self._best_by_sector.items() if pair[0] != self._winner.task.sector)
        return [
            sector
            for sector, rival in others
            if not self._mean - margin < rival.likely - 2 * rival.error < np.inf
        ]

    def _doubts(self) -> Iterator[str]:
        contest, share = self._contest, self._model.ordinary_share
        size = share * abs(self._mean)
        slack = ACCURACY * size + 3 * self._error + 1e-9
        if self._r_hat and self._r_hat > R_HAT:
            yield f"the chains disagree (R-hat {self._r_hat:.3g}); raise quantum.final_sweeps"
        if self._exact is not None:
            if abs(self._mean - self._exact) > slack:
                yield f"the energy is {self._model.unit * (self._mean - self._exact):.3g} from the exact one"
            elif self._fidelity is not None and self._fidelity < FIDELITY:
                yield (
                    f"only {self._fidelity:.1%} of the state lies in the exact ground level, "
                    "so its observables may be far off; raise steps"
                )
            elif self._error > ACCURACY * size + 1e-9:
                yield "the error bar is wide; raise steps or quantum.final_sweeps"
            return
        if self._model.n * self._variance > V_SCORE * size**2 + 1e-12:
            cause = "" if share > 0.9 else " once the few huge terms are cut down"
            yield f"the V-score is above {V_SCORE:g}{cause}; raise steps, samples or hidden"
        else:
            yield from small_gaps(self._model, self._measured.wandering, self._variance, slack)
            if share < 0.5 and self._measured.unseen > ACCURACY * size:
                yield "a few huge terms hide the others from so few samples; raise quantum.final_sweeps"
        if rivals := self._rivals(slack):
            yield f"the ground state may lie in the sector {rivals[0]}; raise steps"
        if contest.signed:
            yield "the Hamiltonian has signs, so the network may have settled near an excited state"
        elif contest.glassy:
            agreeing = sum(
                e.standing.energy - 2 * e.standing.error <= self._mean + slack for e in contest.entrants
            )
            searched = contest.settings.magnetization == "auto"
            if searched and contest.product_states.energies[0] < self._mean - slack:
                yield "an unentangled state has a lower energy; raise steps or quantum.restarts"
            elif agreeing < 2:
                yield "no second network confirmed this energy of a glassy problem; raise quantum.restarts"

    def fields(self, more_notes: Sequence[str]) -> dict[str, object]:
        """Those of a problem's result."""
        quantum, energy = self._quantum(), self.energy
        notes = [
            f"Not converged, so the energy is only an upper bound: {reason}." for reason in quantum.reasons
        ]
        notes += self._notes
        if close := [s for s in self._rivals(-3 * self._error) if self._best_by_sector[s].energy < np.inf]:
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
        task, axes = self._winner.task, self._model.basis.axes[:, :, 2]
        if task.conserved is None or task.sector is None:
            return None
        energies = {
            s: self._in_units(e.energy) for s, e in self._best_by_sector.items() if np.isfinite(e.energy)
        }
        return Sector(
            conserved=task.conserved,
            axis=axes[0].tolist() if np.all(axes == axes[0]) else None,
            value=task.sector,
            energies=energies | {task.sector: self.energy.mean},
        )

    def _quantum(self) -> QuantumResult:
        model, measured, task, exact = self._model, self._measured, self._winner.task, self._exact
        means, sites = _estimates(measured.means.mean, measured.means.error), _estimates(*measured.sites)
        reasons, varies = list(self._doubts()), not np.isnan(measured.energy.r_hat[0])
        return QuantumResult(
            converged=not reasons,
            reasons=reasons,
            energy_per_spin=Estimate(mean=self.energy.mean / model.n, error=self.energy.error / model.n),
            variance=self._variance * model.unit**2,
            v_score=self._v_score,
            r_hat=self._r_hat,
            tau=max(1.0, self._error**2 * measured.samples / measured.energy.variance[0]) if varies else None,
            samples=measured.samples,
            exact=None if exact is None else self._in_units(exact),
            relative_error=(self._mean - exact) / abs(exact) if exact and abs(exact) > 1e-9 else None,
            sign_free=not self._contest.signed,
            sector=self._sector(),
            network=task.network(),
            correlations={2 * axis: mean for axis, mean in zip(AXES, means, strict=False)},
            magnetization=dict(zip(AXES, means[3:6], strict=True)),
            observables=dict(zip(self._contest.settings.observables, means[6:], strict=True)),
            site_magnetization={axis: sites[first::3] for first, axis in enumerate(AXES)},
        )
