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
import torch
from scipy.special import logsumexp
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.proposal import Proposal, Proposals, negative_log_likelihood
from metavmc.engine.networks.autoregressive.sites import Values, states_of
from metavmc.engine.sampling.neural.objectives import finite
from metavmc.engine.sampling.neural.training import thinned
from metavmc.engine.stats.estimates import estimate, exceeds
from metavmc.spec.neural import Fault
from metavmc.spec.starts import Estimate

_POOR = 0.02
"""An acceptance below this is a failure, for a network or from one state."""
_MOST_STRANDED = 0.005
"""The largest share of states with a poor acceptance. Purely neural chains may never visit those."""
_MISSED_SHARE = 0.02
_COMPARED = 1024
DRAWS = 4096

Finding = tuple[Fault, str]
_UNDETERMINED: Finding = (
    "undetermined",
    "The network's moves are rejected, and the cause is undetermined: the population that it is checked "
    "against has not mixed. Raise effort, or use method sequential_tempering.",
)


def mean_nll(proposals: Proposals, samples: Values, threads: int = 1) -> Estimate:
    """The mean `-ln g` of samples (draw, chain, variable), with an error bar across the chains."""
    return estimate(finite(negative_log_likelihood(proposals, thinned(samples, DRAWS), threads)).mean(0))


def acceptances(q_from: Reals, q_proposed: Reals) -> Reals:
    """For each state, the mean of `min(1, exp(Q(state) - Q(proposal)))` over the proposals."""
    ordered = np.sort(q_proposed)
    tails = np.append(np.logaddexp.accumulate(-ordered[::-1])[::-1], -np.inf)
    lower = ordered.searchsorted(q_from, "right")
    shares: Reals = (lower + np.exp(np.minimum(q_from + tails[lower], 50))) / len(ordered)
    return shares.clip(0, 1)


def _own_acceptance(q: Reals) -> float:
    """The acceptance in equilibrium, by reweighting a network's own draws. It cannot see missed states."""
    weights = np.exp(q.min() - q)
    others = (acceptances(q, q) * len(q) - 1) / (len(q) - 1)
    return float(np.clip(weights @ others / weights.sum(), 0, 1))


def _gap(first: Estimate, second: Estimate) -> float:
    """By how much the first is larger, or 0 if that could be chance."""
    gap = first.mean - second.mean
    return gap if gap > max(1, 3 * math.hypot(first.error, second.error)) else 0.0


def _shifted(found: Estimate, factor: float, offset: float = 0.0) -> Estimate:
    return Estimate(mean=offset + factor * found.mean, error=abs(factor) * found.error)


def _overfit(training: Estimate, validation: Estimate) -> Finding:
    return "overfit", (
        f"The network is overfit: -ln g is {validation.mean:.1f} on held-out states, against "
        f"{training.mean:.1f} on those it fitted. Raise samples, l2 or dropout, or use a smaller network."
    )


def _summary(figures: dict[str, Any], findings: list[Finding], alone: bool) -> dict[str, Any]:
    """Fields of a `NetworkReport`. Neural moves are `alone` if the chains take no local ones."""
    names, reasons = [name for name, _ in findings], [reason for _, reason in findings]
    if strands := alone and bool(figures["stranded"] > _MOST_STRANDED):
        reasons.append(
            f"From {figures['stranded']:.1%} of the population's states, neural moves are all but never "
            "accepted, so chains that have no other move would miss such states. "
            "Set neural.sweeps above 0, or train longer."
        )
    return figures | {"faults": names, "reasons": reasons, "decisive": strands or "mode_collapse" in names}


def of_blocks(
    proposals: Proposals, fitted: Values, held_out: Values, stranded: float | None, threads: int
) -> dict[str, Any]:
    """Blocks have only likelihoods. `stranded` is given if the chains take no local moves."""
    training, validation = (mean_nll(proposals, each, threads) for each in (fitted, held_out))
    figures: dict[str, Any] = {"training_nll": training, "validation_nll": validation, "stranded": stranded}
    findings = [_overfit(training, validation)] if _gap(validation, training) else []
    return _summary(figures, findings, stranded is not None)


@dataclass(frozen=True)
class Diagnosis:
    """The figures and faults of a network that draws all variables at once."""

    system: System
    beta: float
    proposal: Proposal
    drawn: Values
    logs: Tensor
    """`ln g` of `drawn`, the network's own states."""
    reference: Values
    """States of the population that were not fitted, shaped (draw, chain, variable)."""
    log_z: Estimate | None
    mixed: bool
    training_nll: Estimate | None
    second: Values | None
    """Draws of a second network, trained independently, which stands in for a population that is stuck."""

    def _nll(self, values: Values) -> Reals:
        return finite(negative_log_likelihood([self.proposal], values))

    @cached_property
    def _energies(self) -> Reals:
        return self.proposal.sites.energies(self.drawn).cpu().numpy()

    @cached_property
    def _q(self) -> Reals:
        return self.beta * self._energies + finite(self.logs)

    @cached_property
    def _reference(self) -> tuple[Reals, Reals, Reals]:
        """Each state's energy, `-ln g` and chance of leaving by a global move."""
        nlls = self._nll(self.reference)
        energies = (
            self.proposal.sites.energies(self.reference.flatten(0, 1)).cpu().numpy().reshape(nlls.shape)
        )
        return energies, nlls, acceptances(self.beta * energies - nlls, self._q)

    def _reference_entropy(self) -> Estimate | None:
        energy, log_z = _shifted(estimate(self._reference[0].mean(0)), self.beta), self.log_z
        return log_z and Estimate(mean=log_z.mean + energy.mean, error=math.hypot(log_z.error, energy.error))

    def _overlaps(self, first: Values, second: Values) -> Reals:
        system, count = self.system, min(len(first), len(second), _COMPARED) // LANES * LANES
        pair = [system.snapshots(states_of(system, values[:count])) for values in (first, second)]
        return system.overlap(system.agreements(pair[0], pair[1])).ravel()

    def _is_apart(self, others: Values) -> bool:
        """Whether the draws are nearer to each other than to these states."""
        across = self._overlaps(self.drawn, others)
        return len(across) > 0 and exceeds(
            self._overlaps(self.drawn, self.drawn.flip(0))[: len(across)] - across
        )

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Fields of a `NetworkReport`."""
        system, q, (energies, nlls, chances) = self.system, self._q, self._reference
        weights = np.exp(q.min() - q)
        figures: dict[str, Any] = {
            "energy": _shifted(estimate(self._energies), 1, system.offset),
            "entropy": estimate(-finite(self.logs)),
            "importance_ess": weights.mean() ** 2 / np.square(weights).mean(),
            "q_variance": min(q.var(ddof=1) / system.n, 1e300),
            "overlap": estimate(self._overlaps(self.drawn, self.drawn.flip(0))),
            "reference_energy": _shifted(estimate(energies.mean(0)), 1, system.offset),
            "reference_entropy": self._reference_entropy(),
            "acceptance": chances.mean(),
            "own_acceptance": _own_acceptance(q),
            "stranded": (chances < _POOR).mean(),
            "training_nll": self.training_nll,
            "validation_nll": estimate(nlls.mean(0)),
        }
        if self.beta > 1e-100:
            spread = estimate(weights / weights.mean()).error
            weighted = Estimate(mean=math.log(len(q)) - logsumexp(-q), error=spread)
            figures["free_energy"] = _shifted(estimate(q), 1 / self.beta, system.offset)
            figures["importance_free_energy"] = _shifted(weighted, 1 / self.beta, system.offset)
        return figures

    def looks_narrow(self) -> bool:
        """Whether its draws keep together, away from states that they could hardly replace."""
        _, nlls, chances = self._reference
        missed = chances < _POOR
        unlikely = _gap(estimate(nlls[missed]), self.figures["entropy"]) if missed.sum() > 1 else 0
        # A few states far away stand out among the missed ones, and few missed ones among all.
        rivals = self.reference.cpu()[torch.from_numpy(missed)]
        rivals = rivals.repeat(LANES, 1)[: max(LANES, len(rivals))]
        return bool(missed.mean() >= _MISSED_SHARE and unlikely) and self._is_apart(rivals)

    def _collapse(self) -> Iterator[Finding]:
        figures = self.figures
        if self.second is not None:
            unlikely = _gap(estimate(self._nll(self.second)), figures["entropy"])
            if not (unlikely and self._is_apart(self.second)):
                return
            evidence = f"a second network settled elsewhere, on states whose ln g is lower by {unlikely:.0f}"
        elif self.mixed and self.training_nll is None and self.looks_narrow():
            evidence = f"{figures['stranded']:.0%} of other chains' states reject nearly all of them"
        else:
            return
        text = (
            f"Mode collapse: the network misses likely states. Its own draws accept "
            f"{figures['own_acceptance']:.1%} of its moves, but {evidence}. Anneal for longer, "
            "fit by likelihood, or use method parallel_tempering."
        )
        yield "mode_collapse", text

    def _misfits(self) -> Iterator[Finding]:
        figures, training = self.figures, self.training_nll
        memorised = _gap(figures["validation_nll"], training) if training else 0.0
        # Where population annealing gave no entropy, the held-out likelihood bounds it from above.
        entropy = figures["reference_entropy"] or figures["validation_nll"]
        excess = _gap(figures["entropy"], entropy)
        if training and memorised > excess:
            yield _overfit(training, figures["validation_nll"])
        elif excess:
            text = (
                f"The network is underfit: its entropy is {figures['entropy'].mean:.1f}, against "
                f"{entropy.mean:.1f}. Raise steps, lower l2 or dropout, or use a larger network."
            )
            yield "underfit", text
        if rise := _gap(*(_shifted(figures[name], self.beta) for name in ("energy", "reference_energy"))):
            text = (
                f"The network's proposals are too high in energy, by {rise:.1f} times the temperature, "
                f"so {figures['acceptance']:.2%} are accepted. Try block_size, or method parallel_tempering."
            )
            yield "high_energy", text

    def _findings(self) -> list[Finding]:
        if collapse := list(self._collapse()):
            return collapse
        if self.figures["acceptance"] >= _POOR:
            return []
        return list(self._misfits()) if self.mixed else [_UNDETERMINED]

    def summary(self, alone: bool) -> dict[str, Any]:
        return _summary(self.figures, self._findings(), alone)
