"""Many ground states together: their means over disorder, and their table."""

import csv
import io
from collections.abc import Sequence

from metavmc.engine.stats.estimates import pooled
from metavmc.spec.pauli import AXES
from metavmc.spec.quantum import DisorderAverage
from metavmc.spec.results import ProblemResult
from metavmc.spec.starts import Estimate


def disorder_average(problems: Sequence[ProblemResult]) -> DisorderAverage | None:
    """None if no problem has a ground state."""
    if not (results := [problem.quantum for problem in problems if problem.quantum]):
        return None
    tables = {
        field: {name: pooled([getattr(result, field)[name] for result in results]) for name in table}
        for field in ("magnetization", "correlations", "observables")
        for table in [getattr(results[0], field)]
    }
    exact = [Estimate(mean=result.exact, error=0) for result in results if result.exact is not None]
    return DisorderAverage(
        energy_per_spin=pooled([result.energy_per_spin for result in results]),
        converged=sum(result.converged for result in results),
        exact=pooled(exact) if len(exact) == len(results) else None,
        **tables,
    )


def energies_csv(problems: Sequence[ProblemResult]) -> bytes:
    """A row for each ground state, which has no solution to list."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(("problem", "energy", "error", "exact", "converged", *AXES))
    for position, problem in enumerate(problems):
        if (found := problem.quantum) and (energy := problem.variational):
            means = (found.magnetization[axis].mean for axis in AXES)
            writer.writerow((position, energy.mean, energy.error, found.exact, found.converged, *means))
    return text.getvalue().encode()
