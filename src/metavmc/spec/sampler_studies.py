"""Studies that compare samplers, and the presets that redo the talk of Ciarella et al. (arXiv:2210.11145)."""

from typing import Annotated

from pydantic import Field

from metavmc.spec.base import Reply, Request, Text
from metavmc.spec.neural import Fault, Neural
from metavmc.spec.sampling import Method, TimeCorrelation
from metavmc.spec.settings import Auto
from metavmc.spec.starts import Estimate


class StudySampler(Request):
    """One sampler of a study. Its other fields are those of a sampling job."""

    label: Text
    method: Method | Auto = "auto"
    neural: Neural | None = None
    draws: Annotated[int, Field(ge=1)] = 1000
    thin: Annotated[int, Field(ge=1)] | Auto = "auto"
    burn_in: Annotated[int, Field(ge=0)] | Auto = "auto"
    effort: Annotated[float, Field(gt=0)] = 1.0


class SamplerRow(Reply):
    """One sampler at one beta, averaged over the problems. Energies and entropies are for one variable."""

    ensemble: str
    sampler: str
    beta: float
    converged: bool
    faults: list[Fault]
    reasons: list[str]
    energy: Estimate
    entropy: Estimate | None
    """From a tempering ladder, or else integrated by the network's population."""
    network_energy: Estimate | None
    network_entropy: Estimate | None
    acceptance: float | None
    """Of neural moves."""
    own_acceptance: float | None
    """Of a chain that knows only the network's own draws."""
    tau: float | None
    """In sweeps, for the slowest observable of the slowest problem."""
    ess_per_second: float | None
    """With training and burn-in, by that slowest observable. Null unless the chains converged."""
    seconds: float
    """For one problem."""
    time_correlation: TimeCorrelation | None


def _glass(shape: list[int], betas: list[float]) -> dict[str, object]:
    alone = {"sweeps": 0}
    return {
        "ensembles": [{"type": "edwards_anderson", "shape": shape}],
        "betas": betas,
        "count": 2,
        "samplers": [
            {"label": "Local", "method": "local"},
            {"label": "Parallel tempering", "method": "parallel_tempering"},
            {
                "label": "MADE [M], alone",
                "method": "sequential_tempering",
                "neural": alone | {"network": "made"},
            },
            {"label": "MADE [V], alone", "method": "neural", "neural": alone | {"network": "made"}},
            {"label": "TwoBo [V], alone", "method": "neural", "neural": alone},
            {"label": "TwoBo [V], mixed", "method": "neural"},
        ],
    }


def _coloring(label: str, effort: float, **neural: object) -> dict[str, object]:
    chains = {"method": "neural", "draws": 500, "thin": 1, "burn_in": 100, "effort": effort}
    return chains | {"label": label, "neural": {"sweeps": 0, "population": 256, "samples": 8192} | neural}


SAMPLER_PRESETS: dict[str, dict[str, object]] = {
    "ea2d": _glass([10, 10], [0.5, 1.0, 1.5, 2.0]),
    "ea3d": _glass([4, 4, 4], [0.4, 0.8, 1.2, 1.6]),
    "coloring": {
        "ensembles": [{"type": "random_coloring", "n": 250, "colors": 10, "c": 40}],
        "betas": [1.0, 2.0, 3.0],
        "count": 2,
        "samplers": [
            {"label": "Local", "method": "local"},
            _coloring("Shared [M]", 3, training="likelihood", steps=300),
            _coloring(
                "Shared [M], 512 samples", 3, training="likelihood", steps=300, samples=512, keep_best=False
            ),
            _coloring("Shared [V]", 12, steps=5000, batch=128, annealing=0.05),
        ],
    },
}
