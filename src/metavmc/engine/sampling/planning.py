"""What `auto` chooses: the method, the length of the burn-in, and the sweeps between draws.

The burn-in is a row of windows with equally many draws, each twice as long as the last. A window tunes
the ladder and measures the autocorrelation time. Every choice counts work, never seconds.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.ladder import first_ladder
from metavmc.engine.mcmc.local_sweep import sweep_cost
from metavmc.engine.mcmc.systems import System
from metavmc.engine.sampling.assessment import evidence_at
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.verdict import FEWEST_TRIPS, stationarity
from metavmc.spec.sampling import WINDOW, Sample

_BUDGET = 1e10
"""The work of an `effort` of 1, in the nanoseconds of `System`. The shares below are of this."""
BURN_IN_SHARE = 0.3
_PILOT_SHARE = 0.08
"""For local moves, before tempering takes over. A ladder that costs less is used from the start."""
_UNSETTLED_SHARE = 0.4
"""For a run that is expected to fail."""
_NEGLIGIBLE_SHARE = 0.01
_LONGEST_TAU = 8
"""The longest autocorrelation time, in draws, that a window can measure."""
_ENOUGH_TAUS = 300
"""A chain of so many autocorrelation times passes R-hat with room to spare."""
_SHORT_LADDER = 40


@dataclass
class ChainHistory:
    """What has happened since the chains began. A change of method begins new ones."""

    tempering: bool
    windows: int = 0
    unsettled: dict[int, int] = field(default_factory=dict)
    """By temperature, the sweeps of the longest window in which local chains had not settled."""
    drawing: bool = False
    """Whether the burn-in is over."""
    spent: float = 0.0
    """The work so far."""


class Planner:
    def __init__(self, spec: Sample, system: System) -> None:
        self._spec, self._system = spec, system
        self.betas, self.budget = np.sort(spec.betas or [0.0]), _BUDGET * spec.effort
        self._chooses_method = spec.method == "auto" and not spec.state

    def first_ladder(self) -> Reals:
        return self.betas if self._spec.ladder == "betas" else first_ladder(self._system, self.betas)

    def _tempering_cost(self, rungs: int) -> float:
        """The least work in which a ladder would give enough round trips."""
        spec = self._spec
        drawing = spec.draws * (1 if spec.thin == "auto" else spec.thin)
        sweeps = max(4 * WINDOW, rungs * (rungs + 8 * FEWEST_TRIPS), drawing)
        return sweeps * sweep_cost(self._system, rungs * spec.width // LANES, tempering=True)

    def begins_tempered(self) -> bool:
        """A cheap ladder is always worth having: it crosses barriers, and gives the free energy."""
        if not self._chooses_method:
            return self._spec.method == "parallel_tempering"
        rungs = len(self.first_ladder())
        return (
            rungs <= _SHORT_LADDER + len(self.betas)
            and self._tempering_cost(rungs) <= _PILOT_SHARE * self.budget
        )

    def should_temper(self, history: ChainHistory, window: Recording) -> bool:
        """Whether local moves have had their share of the work, and a ladder can be afforded."""
        if not self._chooses_method or history.tempering or self.has_room(history, window, _PILOT_SHARE):
            return False
        return self._tempering_cost(len(self.first_ladder())) < _UNSETTLED_SHARE * self.budget

    def window_thin(self, history: ChainHistory) -> int:
        """The next window's `thin`, or 0 for none. The last window is half of a given `burn_in`."""
        if self._spec.burn_in == "auto":
            return 1 << history.windows
        last = self._spec.burn_in // (2 * WINDOW)
        halvings = last.bit_length() - 1 - history.windows
        return last >> halvings if halvings >= 0 else 0

    def has_room(self, history: ChainHistory, window: Recording, share: float = BURN_IN_SHARE) -> bool:
        """Whether another window fits in this share of the budget."""
        spec, allowed = self._spec, share * self.budget
        if spec.thin != "auto":  # Then the draws set the scale: a far longer burn-in cannot save them.
            drawing = spec.draws * spec.thin * window.sampler.cost
            allowed = 10 * share * max(drawing, _NEGLIGIBLE_SHARE * self.budget)
        return history.windows < 2 or history.spent + 2 * WINDOW * window.draw_cost <= allowed

    def needed_sweeps(self, window: Recording) -> list[float]:
        """At each temperature, the length of a chain that would pass the checks. Infinite if unsettled."""
        needed = []
        for index in range(len(self.betas)):
            evidence = evidence_at(self._spec, window, index, self._spec.width)
            tau = max((mixing.tau or math.inf for mixing in evidence.mixing.values()), default=1.0)
            trips = math.inf if evidence.round_trips is None else evidence.round_trips
            if tau > _LONGEST_TAU or trips < 1 or any(stationarity(evidence)):
                needed.append(math.inf)
            else:
                for_trips = 2 * FEWEST_TRIPS * window.draws.sweeps / trips
                needed.append(max(_ENOUGH_TAUS * tau * window.draws.thin, for_trips))
        return needed

    def thin(self, needed: float, sweep_cost: float) -> int:
        """Sweeps between draws: enough to pass the checks and, if cheap, to make the draws independent."""
        spec = self._spec
        if spec.thin != "auto":
            return spec.thin
        affordable = self.budget / (spec.draws * sweep_cost)
        if needed == math.inf:
            return max(1, int(_UNSETTLED_SHARE * affordable))
        wanted = max(
            needed / spec.draws, min(needed / _ENOUGH_TAUS / 2, _NEGLIGIBLE_SHARE * affordable / spec.count)
        )
        return max(1, min(math.ceil(wanted), int((1 - BURN_IN_SHARE) * affordable)))
