"""The checks that a converged ground state has passed. They see only numbers, with energies normalised."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from metavmc.engine.quantum.scale import v_score

ACCURACY = 1e-3
"""The error in the energy, over the scale, that a converged result is held to."""
OBSERVABLE_ERROR = 0.02
"""The same for an observable, over the sum of the sizes of its coefficients."""
V_SCORE, STIFF_V_SCORE = 3e-3, 1e-2
"""Past these, rare states can hold more of the energy's bias than a projection finds. Where huge terms freeze
some spins, most of the variance comes from flipping those, which costs the mean energy little."""
R_HAT = 1.2
FIDELITY = 0.99
_PRODUCT_MARGIN = 1e-4
"""A network only approaches a product state, so it may stay above one by this share of the scale."""
_ROUNDING = 1e-9


class Doubt(NamedTuple):
    """A reason not to call the state converged."""

    reason: str
    permanent: bool = False
    """Whether more steps would leave it as it is."""
    needs_accuracy: bool = False
    """Whether a better network would lift it. How to get one depends on the job, which adds that advice."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    n: int
    unit: float
    """The user's energy for a normalised energy of 1."""
    scale: float
    energy: float
    error: float
    variance: float
    r_hat: float | None = None
    signed: bool = False
    stiff: bool = False
    """Whether huge terms freeze some spins."""
    exact: float | None = None
    fidelity: float | None = None
    """The state's weight in the exact ground level."""
    product_energy: float | None = None
    """Of the lowest product state that was found."""
    untried: tuple[tuple[float, float], ...] = ()
    """For each far product state at which no network began: its energy, and the share by which its flip
    costs differ from those of the lowest."""
    tunnelling: float = 0.0
    """The amplitude of a far state that a barrier hides from the chains."""
    open_sector: int | None = None
    """Another sector, whose ground state may be lower."""
    weakest_breaking: float = float("inf")
    """The least total of the terms that break a symmetry."""
    mirror_splitting: float = float("inf")
    """Half the energy between an ordered state and its mirror image, if no symmetry ties them."""


@dataclass(frozen=True, kw_only=True)
class BiasEvidence:
    """What is known once the state has been compared with the ground state."""

    energy_bias: float
    """A high estimate of how far the reported energy lies above the ground state's."""
    decorrelated: bool
    """Whether the chains lost all memory of their first states in imaginary time."""
    rival_spread: float
    """The most that another state of about the same energy could move an observable."""
    least_certain: str
    observable_error: float
    """Of the least certain observable, over the sum of the sizes of its coefficients."""


def doubts(evidence: Evidence) -> Iterator[Doubt]:
    """The doubts that need no estimate of the network's bias."""
    if evidence.r_hat and evidence.r_hat > R_HAT:
        yield Doubt(f"the chains disagree (R-hat {evidence.r_hat:.3g}); raise quantum.final_sweeps")
    margin = 3 * evidence.error + _PRODUCT_MARGIN * evidence.scale + _ROUNDING
    if evidence.product_energy is not None and evidence.product_energy < evidence.energy - margin:
        excess = evidence.unit * (evidence.energy - evidence.product_energy)
        yield Doubt(f"an unentangled state is lower by {excess:.3g}; raise steps or quantum.restarts")
    yield from _without_exact(evidence) if evidence.exact is None else _with_exact(evidence, evidence.exact)


def _with_exact(evidence: Evidence, exact: float) -> Iterator[Doubt]:
    if abs(evidence.energy - exact) > ACCURACY * evidence.scale + _ROUNDING:
        yield Doubt(
            f"the energy is {evidence.unit * (evidence.energy - exact):.3g} from the exact one",
            needs_accuracy=True,
        )
    elif evidence.fidelity is not None and evidence.fidelity < FIDELITY:
        yield Doubt(
            f"only {evidence.fidelity:.1%} of the state lies in the exact ground level, "
            "so its observables may be far off",
            needs_accuracy=True,
        )


def _without_exact(evidence: Evidence) -> Iterator[Doubt]:
    slack = ACCURACY * evidence.scale + 3 * evidence.error + _ROUNDING
    most = STIFF_V_SCORE if evidence.stiff else V_SCORE
    if evidence.variance > 1e-12 and v_score(evidence.n, evidence.variance, evidence.scale) > most:
        yield Doubt(f"the V-score is above {most:g}", needs_accuracy=True)
    else:
        yield from _close_levels(evidence, slack)
    if evidence.open_sector is not None:
        yield Doubt(f"the ground state may lie in the sector {evidence.open_sector}", needs_accuracy=True)
    if evidence.tunnelling >= 2 * OBSERVABLE_ERROR:
        yield Doubt(
            "a close level lies behind a high barrier, so its share is not determined", permanent=True
        )
    if evidence.signed:
        yield Doubt(
            "the Hamiltonian has signs, so the network may have settled near an excited state", permanent=True
        )
    elif (lowest := evidence.product_energy) is not None:
        # Quantum fluctuations gain more where flips cost less, and so can reorder the product states.
        gain = max(lowest - evidence.energy, 0)
        if any(energy < lowest + gain * min(2 * change, 0.25) + slack for energy, change in evidence.untried):
            yield Doubt(
                "no network began in another classical state as low; raise quantum.restarts", permanent=True
            )


def _close_levels(evidence: Evidence, slack: float) -> Iterator[Doubt]:
    """A network may hold only one of two close states, and then no chain ever visits the other."""
    # Two levels that are split by less can mix by a percent, and add less than the variance that is there.
    resolution = max(5 * evidence.variance**0.5, slack)
    if evidence.weakest_breaking < resolution:
        reason = "only very weak terms break a symmetry, so the observables are not determined"
        yield Doubt(reason, permanent=evidence.weakest_breaking < slack)
    elif evidence.mirror_splitting < resolution:
        reason = (
            "the fields nearly cancel on the ordered state, so its mirror image's share is not determined"
        )
        yield Doubt(reason, permanent=evidence.mirror_splitting < slack)


def bias_doubts(bias: BiasEvidence, scale: float, unit: float) -> Iterator[Doubt]:
    if not bias.decorrelated:
        reason = "a level lies too close above the ground state to measure the network's bias"
        yield Doubt(f"{reason}; raise quantum.final_sweeps", permanent=True)
        return
    if bias.energy_bias > ACCURACY * scale + _ROUNDING:
        yield Doubt(f"the energy may be too high by {unit * bias.energy_bias:.3g}", needs_accuracy=True)
    if bias.rival_spread >= OBSERVABLE_ERROR:
        yield Doubt("another state has about as low an energy but other observables, and may mix in")
    elif bias.observable_error >= OBSERVABLE_ERROR:
        yield Doubt(
            f"{bias.least_certain} is uncertain by {bias.observable_error:.1%} of its size",
            needs_accuracy=True,
        )
