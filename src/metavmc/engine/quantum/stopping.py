"""When tuning stops, and which networks are worth going on with. All energies are normalised."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metavmc.engine.quantum.scale import v_score
from metavmc.engine.quantum.verdict import V_SCORE

LAST_RBM_STEP = 1920
"""Tuning with `steps: auto` ends here, unless a stronger network has a time limit to use."""
FIRST_CUT = 20
"""Before this step, no network is given up for another."""
_PLATEAU_STEPS = 320
_PLATEAU, _FLAT_PLATEAU = 0.85, 0.97
"""A variance has settled if twice the steps did not bring it down to this share. The second share applies
while the V-score is too high to converge."""

Progress = Literal["tuning", "tolerance", "plateau"]


def next_milestone(step: int) -> int:
    """The first step after this one at which networks are compared: 5, 10, 15, 20, 30, 40, 60, 80, ..."""
    power = 5 << (step // 5).bit_length()
    return 3 * power // 4 if step >= 10 and step < 3 * power // 4 else power


@dataclass(frozen=True)
class Trend:
    """Means over a network's recent steps."""

    steps: int = 0
    energy: float = np.inf
    error: float = 0.0
    variance: float = 0.0
    fall: float = 0.0
    """How much lower the energy is than over the steps before."""
    earlier_variance: float = 0.0
    """After half the steps."""

    @classmethod
    def of(cls, history: np.ndarray, samples: int) -> "Trend":
        """From the mean and the variance, shaped (2, step). A step that rounding spoiled is left out."""
        finite = np.isfinite(history).all(0)
        if not finite[-2:].any():
            return cls()
        history, steps = history[:, finite], int(finite.sum())
        count = max(1, steps // 5)
        energy, variance = history[:, -count:].mean(1).tolist()
        before, halfway = history[0, -2 * count :][:count], history[1, : max(1, steps // 2)][-count // 2 :]
        error, fall = 2 * (variance / samples / count) ** 0.5, max(0.0, float(before.mean()) - energy)
        return cls(len(finite), energy, error, variance, fall, float(halfway.mean()))

    def likely(self, unit: float) -> float:
        """A low guess at the true energy. The bias is about the variance over a local gap of 4 units."""
        return float(self.energy - self.fall - min(self.variance**0.5, self.variance / (4 * unit)))

    def may_lie_below(self, energy: float, unit: float) -> bool:
        """Whether the true energy may. That holds of a network that was never tried, too."""
        return not energy < self.likely(unit) - 2 * self.error < np.inf

    @property
    def floor(self) -> float:
        """How low further tuning could bring the energy: an eigenvalue lies within one standard deviation."""
        return float(self.energy - 2 * self.variance**0.5 - 2 * self.fall)


def survivors(trends: Sequence[Trend], sectors: Sequence[Hashable], most: int) -> list[int]:
    """The positions of the networks that could still win, at most `most` in a sector. The lowest is first."""
    best, kept = trends[0], [0]
    for position, trend in enumerate(trends[1:], 1):
        in_sector = sum(sectors[other] == sectors[position] for other in kept)
        if in_sector < most and trend.floor <= best.energy + 3 * best.error + 1e-5:
            kept.append(position)
    return kept


def contenders(trends: Mapping[int, Trend], sectors: Mapping[int, Hashable], unit: float) -> list[int]:
    """A stricter choice among costly networks: those that are likely to win, and soon one for each sector."""
    best, kept = next(iter(trends.values())), dict[Hashable, int]()
    for position, trend in trends.items():
        if trend is best or trend.may_lie_below(best.energy, unit):
            kept.setdefault(sectors[position] if trend.steps >= 2 * FIRST_CUT else position, position)
    return list(kept.values())


def progress(
    trends: Sequence[Trend], *, n: int, scale: float, unit: float, tolerance: float, signed: bool
) -> Progress:
    """Whether a network that could still win has much to gain, and if not, why. The lowest comes first."""

    def own_progress(trend: Trend) -> Progress:
        # A sudden fall is not believed at once: the chains may just have missed the rare states.
        score = v_score(n, max(trend.variance, trend.earlier_variance / 4), scale)
        if score <= tolerance:
            return "tolerance"
        if trend.steps < _PLATEAU_STEPS * (1 + signed):
            return "tuning"
        share = _FLAT_PLATEAU if score > V_SCORE and not signed else _PLATEAU
        is_beaten = trend is not trends[0] and trend.likely(unit) > trends[0].energy - tolerance * scale
        return "plateau" if is_beaten or trend.variance > share * trend.earlier_variance else "tuning"

    states = [own_progress(trend) for trend in trends]
    return "tuning" if "tuning" in states else states[0]
