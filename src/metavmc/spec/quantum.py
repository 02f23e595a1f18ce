"""The settings and results of ground-state searches for `pauli` problems."""

from typing import Annotated, Literal

from pydantic import Field

from metavmc.spec.base import Reply, Request, Text
from metavmc.spec.pauli import MAX_SPINS, PauliString
from metavmc.spec.sampling import TunedState
from metavmc.spec.settings import Auto
from metavmc.spec.starts import Estimate

MAX_EXACT_SPINS = 22
AUTO_EXACT_SPINS = 16

Conserved = Literal["magnetization", "parity"]
Observable = Annotated[list[PauliString], Field(min_length=1, max_length=100_000)]


class QuantumSettings(Request):
    network: Literal["rbm", "projected", "deep"] | Auto = "auto"
    """`auto` begins with the RBM or a trained start, and moves to a stronger one if a `time_limit` allows."""
    wavefunction: Literal["real", "complex"] | Auto = "auto"
    """`auto` is real where a local change of basis removes the signs."""
    symmetry: bool = True
    """Let the network have the Hamiltonian's spin-flip and translation symmetries."""
    basis: Literal["z"] | Auto = "auto"
    """`z` keeps the user's Z axis for the network's spins, as drawing samples from it needs."""
    magnetization: Annotated[int, Field(ge=-MAX_SPINS, le=MAX_SPINS)] | Auto = "auto"
    """Hold the sum of Z at this value. `auto` searches every sector."""
    restarts: Annotated[int, Field(ge=1, le=64)] | Auto = "auto"
    """Networks that compete in each sector. `auto` is several where one may settle in the wrong state."""
    tolerance: Annotated[float, Field(gt=0, le=1)] = 1e-4
    """With `steps` on `auto`, tuning stops at this V-score if the checks pass, or once it no longer pays."""
    final_sweeps: Annotated[int, Field(ge=8, le=100_000)] | Auto = "auto"
    """Fresh samples from each chain for the final estimates."""
    exact: bool | Auto = "auto"
    """Diagonalise too. `auto` does up to 16 spins, and true up to 22."""
    observables: Annotated[dict[Text, Observable], Field(max_length=1000)] = {}
    """Named sums of Pauli strings of any length."""
    state: TunedState | None = None
    """Go on from an earlier job's networks: problem k starts from its problem `index + k`."""


class Sector(Reply):
    conserved: Conserved
    """The sum of the spins along the axis, each counted as +1 or -1, or their product."""
    axis: tuple[float, float, float] | None
    """In the user's X, Y and Z; null if it differs from site to site."""
    value: int
    energies: dict[int, float]
    """Of each sector that was tried, when it was dropped or tuning ended. They are rough upper bounds."""


class Network(Reply):
    name: str = "rbm"
    """As in `quantum.network`."""
    type: Literal["real", "complex", "module"]
    hidden: int | None
    parameters: int
    """Free real numbers."""
    spin_flip: bool
    translations: int
    """The order of the group of site permutations that the network keeps."""
    moves: list[Literal["mirror", "flip", "exchange", "pair"]]


class _Means(Reply):
    energy_per_spin: Estimate
    magnetization: dict[str, Estimate]
    """X, Y and Z, averaged over the sites."""
    correlations: dict[str, Estimate]
    """XX, YY and ZZ, averaged over the pairs of sites that the Hamiltonian couples."""
    observables: dict[str, Estimate]


class QuantumResult(_Means):
    """A converged result's observables allow for the network's bias. The energy's error is statistical."""

    converged: bool
    """Whether every check passed. Otherwise the energy is only an upper bound."""
    reasons: list[str]
    """The checks that failed."""
    variance: float
    energy_scale: float | None = None
    """The energy's distance from the offset, or less if huge terms inflate that. Accuracy is judged by it."""
    v_score: float | None
    """`n * variance / energy_scale^2`, a measure of the bias that needs no exact answer."""
    r_hat: float | None
    """Of the energy and the other means, the largest. Null if none of them varies."""
    tau: float | None
    """The energy's integrated autocorrelation time in sweeps: 1 for independent samples."""
    samples: int
    exact: float | None
    relative_error: float | None
    """The energy less `exact`, over `energy_scale`."""
    sign_free: bool
    sector: Sector | None
    network: Network
    site_magnetization: dict[str, list[Estimate]]


class DisorderAverage(_Means):
    """Each error is that of the mean over the problems."""

    converged: int
    """How many of the problems did."""
    exact: Estimate | None
