"""A sampling job's averages as CSV."""

import csv
import io

from metavmc.spec.results import SampleResult
from metavmc.spec.sampling import ESTIMATES

_PLAIN = ("beta", "converged", "ess", "r_hat")


def temperatures_csv(result: SampleResult) -> bytes:
    """A row for each beta, with each estimate and its error. A cell is empty where there is none."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow((*_PLAIN, *(name + part for name in ESTIMATES for part in ("", "_error"))))
    for found in result.temperatures:
        estimates = (getattr(found, name) for name in ESTIMATES)
        cells = (getattr(estimate, part, None) for estimate in estimates for part in ("mean", "error"))
        writer.writerow((*(getattr(found, name) for name in _PLAIN), *cells))
    return text.getvalue().encode()
