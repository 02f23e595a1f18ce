"""When a problem moves on from the RBM to a stronger network, and to which."""

from dataclasses import dataclass

from metavmc.engine.quantum.candidates import CandidatePool
from metavmc.engine.quantum.verdict import V_SCORE

_SECTOR_STEPS, _SECTOR_SHARE = 80, 0.1
"""RBMs have told the likely sectors and signs apart after these steps, or this share of a time limit."""
_RBM_SHARE = 1 / 3
"""An RBM that is still far from converging after this share of a time limit gives way."""
_FEWEST_STEPS = 100
"""A stronger network needs about this many to overtake a tuned RBM."""


@dataclass(frozen=True)
class TimeLeft:
    used: float
    """The share of the time for tuning that is gone."""
    work: float
    """The multiplications that each open problem can still expect."""


def stronger_network(
    pool: CandidatePool, running: list[int], step: int, has_ended: bool, time_left: TimeLeft | None
) -> str | None:
    """The name of the network that should take over now. `has_ended` says that the RBM stops unconverged."""
    leader, named = pool.leader(running), pool.settings.network
    if leader.task.network.name != "rbm" or named == "rbm":
        return None
    knows_sector = step >= _SECTOR_STEPS or bool(time_left and time_left.used >= _SECTOR_SHARE)
    if named != "auto":
        return named if knows_sector or has_ended else None
    if time_left is None:
        return None
    score = pool.leading_v_score(running)
    is_hopeless = score > V_SCORE and (time_left.used >= _RBM_SHARE or (pool.signed and knows_sector))
    if not (is_hopeless or (has_ended and score > pool.settings.tolerance)):
        return None
    for name in "projected", "deep":
        forms = [candidate.task.network for candidate in pool.successors([running[0]], name)]
        # Summing over a few symmetries gains little.
        is_useful = name != "projected" or 3 * len(forms[0].group) >= max(12, pool.model.n)
        if is_useful and _FEWEST_STEPS * forms[0].work(forms[0].default_samples) <= time_left.work:
            return name
    return None
