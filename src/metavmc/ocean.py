"""metavmc as a dimod sampler. It needs the extra `dimod`."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dimod
import numpy as np

import metavmc
from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc.formats.entries import Reading, build, quote
from metavmc.formats.models import from_bqm
from metavmc.spec.jobs import FineTune
from metavmc.spec.results import FineTuneResult

if TYPE_CHECKING:
    from metavmc.client import Client

_MOST_DISTINCT = 10_000
_JOB_OPTIONS = FineTune.model_fields.keys() - {"kind", "problems", "keep", "initial_solutions"}
_TUNING_OF_OTHERS = {
    *("num_sweeps", "num_sweeps_per_beta", "beta_range", "beta_schedule", "beta_schedule_type"),
    *("initial_states_generator", "randomize_order", "proposal_acceptance_criteria"),
    *("tenure", "num_restarts", "chain_strength", "annealing_time", "label"),
}


class MetaVMCSampler(dimod.Sampler):  # type: ignore[misc]
    """Minimises binary quadratic models in this process or, given a client, on its service."""

    def __init__(self, client: "Client | None" = None) -> None:
        self.client = client

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in ("num_reads", "initial_states", *sorted(_JOB_OPTIONS))}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(self, bqm: Any, num_reads: int | None = 1, initial_states: Any = None, **options: Any) -> Any:
        """A SampleSet of `num_reads` rows: the best distinct states, then repeats of the best to fill it.

        The rows come from one search, so they are no independent draws. `initial_states` is anything that
        `dimod.as_samples` takes. Other options, such as `seed` and `time_limit` in seconds, are those of a
        fine-tuning job. `info` holds the certified bound and says whether the best state is proven optimal.
        """
        num_reads = 1 if num_reads is None else num_reads
        if not isinstance(num_reads, int | np.integer) or num_reads < 1:
            raise InvalidInputError("num_reads must be a whole number, at least 1")
        if unknown := sorted(options.keys() - _JOB_OPTIONS - _TUNING_OF_OTHERS):
            raise InvalidInputError(f"{unknown[0]} is not one of {', '.join(self.parameters)}")
        if ignored := sorted(options.keys() & _TUNING_OF_OTHERS):
            message = f"MetaVMCSampler tunes itself and ignores {', '.join(ignored)}"
            warnings.warn(message, dimod.exceptions.SamplerUnknownArgWarning, stacklevel=2)
        variables = list(bqm.variables)
        if not variables:
            return dimod.SampleSet.from_samples_bqm((np.empty((num_reads, 0), np.int8), variables), bqm)

        # Variables travel by position, so their labels can be any hashable objects.
        problem = build(replace(from_bqm(bqm), names=None), Reading())
        job = {name: value for name, value in options.items() if name in _JOB_OPTIONS and value is not None}
        job |= {"kind": "fine_tune", "problems": [problem], "keep": min(int(num_reads), _MOST_DISTINCT)}
        if initial_states is not None:
            job["initial_solutions"] = _solutions(initial_states, variables, problem.variable_values[0])
        result = self.client.run(job) if self.client else metavmc.run(job)
        assert isinstance(result, FineTuneResult)
        (answer,) = result.problems
        if answer.solution is None:
            raise MetaVMCError(answer.error or "the job ended without a solution")

        distinct = [kept.solution for kept in answer.solutions or ()] or [answer.solution]
        rows = np.arange(num_reads)
        states = np.array(distinct, np.int8)[np.where(rows < len(distinct), rows, 0)]
        info = answer.model_dump(include={"bound", "gap", "optimal", "found_by"})
        info |= result.model_dump(include={"seed", "stop_reason", "timing"}) | {"distinct": len(distinct)}
        return dimod.SampleSet.from_samples_bqm((states, variables), bqm, info=info)


def _solutions(states: Any, variables: list[Any], low: int) -> list[list[int]]:
    """States of either vartype as solutions, in the order of `variables`."""
    values, labels = dimod.as_samples(states)
    columns = {label: column for column, label in enumerate(labels)}
    if missing := [variable for variable in variables if variable not in columns]:
        raise InvalidInputError(f"initial_states has no value for the variable {quote(missing[0])}")
    if not np.isin(values, (-1, 0, 1)).all():
        raise InvalidInputError("initial_states may hold only 0 and 1, or -1 and +1")
    solutions: list[list[int]] = np.where(values[:, [columns[v] for v in variables]] > 0, 1, low).tolist()
    return solutions
