"""Whether the draws at one temperature can be trusted. A check with no power to fail counts as failed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.mcmc.systems import System
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.stats.series import integrated_time, measure_mixing, moments, shifts
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Mixing

FEWEST_TRIPS = 5
"""The round trips that each chain's ladder must make."""
UNSETTLED_FACTOR = 8
"""The draws must last so many times as long as the burn-in failed to settle."""
_FEWEST_CHAINS, _FEWEST_STARTS, _FEWEST_DRAWS, _FEWEST_EFFECTIVE, _FEWEST_EVENTS = 4, 8, 100, 200, 50
_FEWEST_TAUS = 50
_HIGHEST_R_HAT = 1.01
_FALSE_ALARMS = 1e-5
"""The chance that one comparison between chains or halves fails by accident."""
_MEMORY_ERRORS = 4.5
_COARSEST_FIELD = 1e-3
"""The largest rounding error of a local field, times beta, that is tolerated."""


@dataclass(frozen=True)
class DrawEvidence:
    """What is known about the draws at one temperature."""

    system: System
    beta: float | None
    series: Arrays
    """The observables of a `Recording`, for these chains."""
    memory: Reals
    """The overlap with a chain's own past less that with another's: (1, draw), summed over all chains."""
    stuck_pairs: int
    """See `Recording.stuck_pairs`."""
    independent_starts: int
    """The chains that did not begin from a given or planted state."""
    round_trips: float | None
    remedy: str
    """What to try against slow mixing."""
    unsettled: float = 0.0
    """For how long the burn-in failed to settle, in draws."""
    network: NetworkReport | None = None
    missed_shift: float = 0.0
    """How far known states that no draw reached would move the mean energy, in standard deviations."""

    @property
    def chains(self) -> int:
        return len(self.series["energy"])

    @property
    def draws(self) -> int:
        return int(self.memory.shape[1])

    @cached_property
    def mixing(self) -> dict[str, Mixing]:
        """For each observable that varies at all."""
        return {name: measure_mixing(series) for name, series in self.series.items() if np.ptp(series)}

    @cached_property
    def is_frozen(self) -> bool:
        return not self.system.is_flat and not np.ptp(self.series["energy"], axis=1).any()

    @cached_property
    def worst(self) -> Mixing:
        """The worst figures over the observables, or none if the chains are stuck in any of them."""
        taus = [mixing.tau for mixing in self.mixing.values() if mixing.tau]
        r_hats = [mixing.r_hat for mixing in self.mixing.values() if mixing.r_hat]
        if self.is_frozen or not taus or len(taus) < len(self.mixing):
            return Mixing()
        return Mixing(
            tau=max(taus), ess=self.chains * self.draws / max(taus), r_hat=max(r_hats, default=None)
        )


def _test_power(evidence: DrawEvidence) -> Iterator[str]:
    """Whether the other checks could fail at all."""
    if evidence.chains < _FEWEST_CHAINS:
        yield f"Too few chains to compare with each other. Use at least {_FEWEST_CHAINS}."
    if evidence.draws < _FEWEST_DRAWS:
        yield f"Too few draws to see slow mixing. Take at least {_FEWEST_DRAWS} for each chain."
    if evidence.independent_starts < _FEWEST_STARTS:
        yield (
            "The chains began from given states, so their agreement proves nothing. "
            f"Leave at least {_FEWEST_STARTS} chains to start dispersed."
        )
    if (evidence.beta or 0) * evidence.system.rounding > _COARSEST_FIELD:
        yield (
            "At this beta the largest couplings drown small energy differences in rounding. "
            "Lower beta, or shrink the largest couplings or penalties."
        )


def _variation(evidence: DrawEvidence) -> Iterator[str]:
    energy = evidence.series["energy"]
    broaden = "Tune the wavefunction for fewer steps" if evidence.beta is None else "Try a smaller beta"
    if evidence.is_frozen and evidence.draws > 1:
        advice = evidence.remedy if np.ptp(energy) else f"They may all be in ground states. {broaden}."
        yield f"No chain's energy ever changed: the chains are frozen, so their error is unknown. {advice}"
    elif (mixing := evidence.mixing.get("energy")) and mixing.ess and mixing.ess >= _FEWEST_EFFECTIVE:
        central = moments(energy)
        # For rare excitations, the effective draws over the kurtosis is their number.
        if (events := mixing.ess * central.second**2 / central.fourth) < _FEWEST_EVENTS:
            yield (
                f"The energy's error bar rests on about {math.ceil(events)} rare excursions, and needs "
                f"{_FEWEST_EVENTS}. {broaden}, or take more draws."
            )


def _agreement(evidence: DrawEvidence) -> Iterator[str]:
    if evidence.draws < _FEWEST_DRAWS:
        return
    r_hats = {name: mixing.r_hat or math.inf for name, mixing in evidence.mixing.items()}
    if r_hats and r_hats[name := max(r_hats, key=r_hats.__getitem__)] >= _HIGHEST_R_HAT:
        size = (
            f"R-hat is {r_hats[name]:.3f}, above {_HIGHEST_R_HAT}"
            if r_hats[name] < math.inf
            else "each is stuck"
        )
        hidden = ", although their energies agree" if r_hats.get("energy", 1) < _HIGHEST_R_HAT else ""
        yield f"The chains disagree on the {name} ({size}){hidden}. {evidence.remedy}"
    elif (worst := evidence.worst).tau and worst.tau * _FEWEST_TAUS > evidence.draws:
        yield (
            f"The chains are only {evidence.draws / worst.tau:.0f} autocorrelation times long, "
            f"and need {_FEWEST_TAUS}. {evidence.remedy}"
        )
    elif worst.ess and worst.ess < _FEWEST_EFFECTIVE:
        yield (
            f"There are only {worst.ess:.0f} effective samples, and {_FEWEST_EFFECTIVE} are needed. "
            "Take more draws or chains."
        )


def stationarity(evidence: DrawEvidence) -> Iterator[str]:
    """Finer than R-hat, since each test knows in which direction to look."""
    if evidence.draws < _FEWEST_DRAWS or evidence.chains < _FEWEST_CHAINS:
        return
    for name in evidence.mixing:
        drifts, is_split = shifts(evidence.series[name], _FALSE_ALARMS)
        if drifts:
            yield f"The {name} still drifts during the draws. {evidence.remedy}"
            break
        if is_split and name != "overlap":  # That belongs to pairs of chains.
            yield f"Chains that began apart still differ in the {name}. {evidence.remedy}"
            break
    memory, tau = moments(evidence.memory), integrated_time(evidence.memory) or 1
    error = memory.size * math.sqrt(memory.second * tau / evidence.draws)
    if evidence.stuck_pairs:
        yield f"Some variables never moved, and differ between the chains. {evidence.remedy}"
    elif memory.mean > _MEMORY_ERRORS * error:
        yield (
            "The chains remember where they were before the first draw: each stays nearer to its own past "
            f"than to another's. {evidence.remedy}"
        )


def _exploration(evidence: DrawEvidence) -> Iterator[str]:
    if UNSETTLED_FACTOR * evidence.unsettled > evidence.draws:
        yield (
            "The burn-in met slow changes that the draws are too short to show: a valley that is hard to "
            f"leave is also seldom entered. {evidence.remedy}"
        )
    if (mixing := evidence.mixing.get("energy")) and mixing.ess and evidence.missed_shift**2 * mixing.ess > 1:
        yield (
            "No draw returned to a low state that a chain began from, though its weight would move the "
            f"energy by more than the error bar. {evidence.remedy}"
        )
    if evidence.round_trips is not None and evidence.round_trips < FEWEST_TRIPS:
        yield (
            f"Each chain saw only {evidence.round_trips:.1f} round trips from the hottest rung, and needs "
            f"{FEWEST_TRIPS}: swaps may just be shuffling the same few states. {evidence.remedy}"
        )


def judge(evidence: DrawEvidence) -> list[str]:
    """Each failed check, in words.

    Moves are exact whatever their network, so most of its faults only explain a failure of the chains.
    """
    checks = _test_power, _variation, _agreement, stationarity, _exploration
    failures, network = [failure for check in checks for failure in check(evidence)], evidence.network
    return network.reasons + failures if network and (failures or network.decisive) else failures
