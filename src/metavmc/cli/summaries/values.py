"""The values that several summaries show."""

import math

from metavmc.cli.terminal import text_of
from metavmc.spec.problems import Source
from metavmc.spec.starts import Estimate, Scores


def estimate_text(estimate: Estimate | None) -> str | None:
    """To the second digit of the error."""
    if estimate is None:
        return None
    if not 1e-9 < estimate.error < 1e12:
        return f"{text_of(estimate.mean)} +- {estimate.error:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(estimate.error)))
    return f"{estimate.mean:.{decimals}f} +- {estimate.error:.{decimals}f}"


def reading_text(source: Source | None) -> str | None:
    return None if source is None else " ".join((f"{source.format}.", *source.notes))


def score_fields(scores: Scores | None) -> dict[str, object]:
    if scores is None:
        return {}
    which = "unseen problems" if scores.unseen else "problems that it trained on"
    return {
        "tested on": f"{scores.problems} {which}",
        "learned start": estimate_text(scores.learned),
        "random start": estimate_text(scores.random),
        "gain": estimate_text(scores.gain),
    }
