"""A study's table."""

from collections.abc import Sequence

from metavmc.cli.summaries.values import estimate_text
from metavmc.cli.terminal import say, say_table
from metavmc.spec.results import Reference, StudyResult, StudyRow
from metavmc.spec.sampler_studies import SamplerRow
from metavmc.spec.starts import Estimate

_DIVISORS = {"best": " over the best value found", "sdp": " over the SDP bound", "none": ""}
_DIRECTIONS = {"max": "higher", "min": "lower", None: None}


def say_study(result: StudyResult) -> None:
    if samplers := [row for row in result.table if isinstance(row, SamplerRow)]:
        _say_samplers(samplers)
    else:
        _say_starts([row for row in result.table if isinstance(row, StudyRow)], result.reference)


def _say_starts(table: Sequence[StudyRow], reference: Reference) -> None:
    say(f"The network's mean value{_DIVISORS[reference]}, on the test problems:")
    steps = sorted({step for row in table for step in row.scores})
    text = estimate_text if reference == "none" else _ratio_text
    rows = (
        (r.ensemble, r.start, *(text(r.scores[step]) for step in steps), _DIRECTIONS[r.sense]) for r in table
    )
    say_table(rows, ("ensemble", "start", *(f"step {step}" for step in steps), "better"))


def _ratio_text(ratio: Estimate) -> str:
    return f"{ratio.mean:.4f} +- {ratio.error:.4f}"


def _say_samplers(table: Sequence[SamplerRow]) -> None:
    rows = (
        (
            r.sampler,
            r.beta,
            r.converged,
            estimate_text(r.energy),
            None if r.acceptance is None else f"{r.acceptance:.1%}",
            r.ess_per_second and round(r.ess_per_second),
            " ".join(r.faults) or None,
            r.ensemble,
        )
        for r in table
    )
    say_table(
        rows, ("sampler", "beta", "converged", "energy / n", "accepted", "ESS / s", "faults", "ensemble")
    )
