"""What a trained network gets right and wrong, found without the true answer.

The four faults are those of Ciarella, Trinquier, Weigt and Zamponi (arXiv:2210.11145). Each needs a gap of
over one nat and three standard errors, taken across independent chains.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from metavmc.engine.autoregressive.moves import Proposals
from metavmc.engine.autoregressive.population import exceeds
from metavmc.engine.autoregressive.sites import Values, energies_of, states_of
from metavmc.engine.autoregressive.training import acceptances, expected_acceptance, require_finite
from metavmc.engine.kernels.replica_numba import Reals
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.sampling.systems import System
from metavmc.engine.statistics import estimate
from metavmc.spec.neural import Fault
from metavmc.spec.starts import Estimate

POOR = 0.02
"""An acceptance below this is a failure, for a network or from one state."""
MOST_STRANDED = 0.005
"""Chains that only a network moves may never visit such states, so their share must be below an error bar."""
_MISSED_SHARE = 0.02
_COMPARED = 1024

Finding = tuple[Fault, str]


def surprise(proposals: Proposals, values: Values, threads: int = 1) -> Reals:
    """`-ln g`, added over the blocks, of states shaped (..., variable)."""
    flat = values.reshape(-1, values.shape[-1])
    logs = np.sum([each.score(flat[:, each.network.sites.variables], threads) for each in proposals], 0)
    require_finite(logs)
    result: Reals = -logs.reshape(values.shape[:-1])
    return result


def _gap(first: Estimate, second: Estimate) -> float:
    """By how much the first is larger, or 0 if that could be chance."""
    gap = first.mean - second.mean
    return gap if gap > max(1, 3 * math.hypot(first.error, second.error)) else 0.0


def _shifted(found: Estimate, factor: float, offset: float = 0.0) -> Estimate:
    return Estimate(mean=offset + factor * found.mean, error=abs(factor) * found.error)


def overfit(training: Estimate, validation: Estimate) -> Finding:
    return "overfit", (
        f"The network is overfit: -ln g is {validation.mean:.1f} on held-out states, against "
        f"{training.mean:.1f} on those it fitted. Raise samples, l2 or dropout, or use a smaller network."
    )


def block_faults(training: Estimate, validation: Estimate) -> list[Finding]:
    return [overfit(training, validation)] if _gap(validation, training) else []


@dataclass(frozen=True)
class Examination:
    """Of a network that draws all variables at once."""

    system: System
    beta: float
    proposals: Proposals
    drawn: Values
    logs: Reals
    """Of `drawn`, the network's own states."""
    reference: Values
    """States of the population that were not fitted, shaped (draw, chain, variable)."""
    reference_entropy: Estimate
    mixed: bool
    training_nll: Estimate | None
    twin: Values | None
    """Draws of a second network, trained independently, which stands in for a population that is stuck."""

    @cached_property
    def _energies(self) -> Reals:
        return energies_of(self.system, self.drawn)

    @cached_property
    def _q(self) -> Reals:
        return self.beta * self._energies + self.logs

    @cached_property
    def _reference(self) -> tuple[Reals, Reals, Reals]:
        """Each state's energy, `-ln g` and chance of leaving by a global move."""
        surprises = surprise(self.proposals, self.reference)
        energies = energies_of(self.system, self.reference.reshape(-1, self.system.n)).reshape(
            surprises.shape
        )
        return energies, surprises, acceptances(self.beta * energies - surprises, self._q)

    def _overlaps(self, first: Values, second: Values) -> Reals:
        system, count = self.system, min(len(first), len(second), _COMPARED) // LANES * LANES
        pair = [system.snapshots(states_of(system, values[:count])) for values in (first, second)]
        return system.overlap(system.agreements(pair[0], pair[1])).ravel()

    def _is_apart(self, others: Values) -> bool:
        """Whether the draws are nearer to each other than to these states."""
        across = self._overlaps(self.drawn, others)
        return len(across) > 0 and exceeds(
            self._overlaps(self.drawn, self.drawn[::-1])[: len(across)] - across
        )

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Fields of a `NetworkReport`."""
        system, q, (energies, surprises, chances) = self.system, self._q, self._reference
        weights = np.exp(q.min() - q)
        figures: dict[str, Any] = {
            "energy": _shifted(estimate(self._energies), 1, system.offset),
            "entropy": estimate(-self.logs),
            "importance_ess": weights.mean() ** 2 / np.square(weights).mean(),
            "q_variance": min(q.var(ddof=1) / system.n, 1e300),
            "overlap": estimate(self._overlaps(self.drawn, self.drawn[::-1])),
            "reference_energy": _shifted(estimate(energies.mean(0)), 1, system.offset),
            "reference_entropy": self.reference_entropy if self.mixed else None,
            "acceptance": chances.mean(),
            "own_acceptance": expected_acceptance(q),
            "stranded": (chances < POOR).mean(),
            "training_nll": self.training_nll,
            "validation_nll": estimate(surprises.mean(0)),
        }
        if self.beta > 1e-100:
            spread = estimate(weights / weights.mean()).error
            weighted = Estimate(mean=math.log(len(q)) - logsumexp(-q), error=spread)
            figures["free_energy"] = _shifted(estimate(q), 1 / self.beta, system.offset)
            figures["importance_free_energy"] = _shifted(weighted, 1 / self.beta, system.offset)
        return figures

    @property
    def looks_narrow(self) -> bool:
        """Whether its draws keep together, away from states that they could hardly replace."""
        _, surprises, chances = self._reference
        missed = chances < POOR
        unlikely = _gap(estimate(surprises[missed]), self.figures["entropy"]) if missed.sum() > 1 else 0
        # A few states far away stand out among the missed ones, and few missed ones among all.
        rivals = np.resize(self.reference[missed], (max(LANES, missed.sum()), self.system.n))
        return bool(missed.mean() >= _MISSED_SHARE and unlikely) and self._is_apart(rivals)

    def _collapse(self) -> Iterator[Finding]:
        figures = self.figures
        if self.twin is not None:
            unlikely = _gap(estimate(surprise(self.proposals, self.twin)), figures["entropy"])
            if not (unlikely and self._is_apart(self.twin)):
                return
            evidence = f"a second network settled elsewhere, on states whose ln g is lower by {unlikely:.0f}"
        elif self.mixed and self.training_nll is None and self.looks_narrow:
            evidence = f"{figures['stranded']:.0%} of other chains' states reject nearly all of them"
        else:
            return
        yield (
            "mode_collapse",
            (
                f"Mode collapse: the network misses likely states. Its own draws accept "
                f"{figures['own_acceptance']:.1%} of its moves, but {evidence}. Anneal for longer, "
                "fit by likelihood, or use method parallel_tempering."
            ),
        )

    def _misfits(self) -> Iterator[Finding]:
        figures, training = self.figures, self.training_nll
        memorised = _gap(figures["validation_nll"], training) if training else 0.0
        excess = _gap(figures["entropy"], self.reference_entropy)
        if training and memorised > excess:
            yield overfit(training, figures["validation_nll"])
        elif excess:
            yield (
                "underfit",
                (
                    f"The network is underfit: its entropy is {figures['entropy'].mean:.1f}, against "
                    f"{self.reference_entropy.mean:.1f}. Raise steps, lower l2 or dropout, "
                    "or use a larger network."
                ),
            )
        if rise := _gap(*(_shifted(figures[name], self.beta) for name in ("energy", "reference_energy"))):
            yield (
                "high_energy",
                (
                    f"The network's proposals are too high in energy, by {rise:.1f} times the temperature, "
                    f"so {figures['acceptance']:.2%} are accepted. "
                    "Try block_size, or method parallel_tempering."
                ),
            )

    def findings(self) -> list[Finding]:
        if collapse := list(self._collapse()):
            return collapse
        if self.figures["acceptance"] >= POOR:
            return []
        return list(self._misfits()) if self.mixed else [undetermined()]


def undetermined() -> Finding:
    return "undetermined", (
        "The network's moves are rejected, and the cause is undetermined: the population that it is checked "
        "against has not mixed. Raise effort, or use method sequential_tempering."
    )


def stranding(share: float) -> str:
    return (
        f"From {share:.1%} of the population's states, neural moves are all but never accepted, so chains "
        "that have no other move would miss such states. Set neural.sweeps above 0, or train longer."
    )
