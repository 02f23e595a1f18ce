"""A study of samplers: a sampling job for each ensemble, sampler and beta, all on the same problems."""

import csv
import io
from itertools import product
from statistics import fmean

import numpy as np

from metavmc.engine.jobs.unused import unused_in_sampling
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.context import Outcome
from metavmc.formats.export import as_cell, csv_bytes
from metavmc.spec.jobs import Study
from metavmc.spec.records import Progress
from metavmc.spec.results import Result, SampleResult, StudyResult
from metavmc.spec.sampler_studies import SamplerRow
from metavmc.spec.starts import Estimate

_ESTIMATES = ("energy", "entropy", "network_energy", "network_entropy")
_PLAIN = ("beta", "converged", "acceptance", "tau", "ess_per_second", "seconds")


def _row(ensemble: str, sampler: str, beta: float, result: Result) -> SamplerRow:
    assert isinstance(result, SampleResult)
    (found,), problems = result.temperatures, result.problems
    n, network = fmean(problem.n for problem in problems), found.network

    def per_variable(total: Estimate | None) -> Estimate | None:
        return total and Estimate(mean=total.mean / n, error=total.error / n)

    each = [(problem.temperatures[0], problem.plan.thin) for problem in problems]
    taus = [(own.tau or np.inf) * thin for own, thin in each]
    seconds = result.timing.compute_seconds / len(problems)
    return SamplerRow(
        ensemble=ensemble,
        sampler=sampler,
        beta=beta,
        converged=found.converged,
        faults=network.faults if network else [],
        reasons=found.reasons,
        energy=per_variable(found.energy),
        entropy=per_variable(found.entropy or (network.reference_entropy if network else None)),
        network_energy=per_variable(network.energy if network else None),
        network_entropy=per_variable(network.entropy if network else None),
        acceptance=found.acceptance.get("global", found.acceptance.get("block")),
        own_acceptance=network.own_acceptance if network else None,
        tau=max(taus) if max(taus) < np.inf else None,
        ess_per_second=fmean(own.ess or 0 for own, _ in each) / seconds if found.converged else None,
        seconds=seconds,
        time_correlation=found.time_correlation,
    )


def _csv(rows: list[SamplerRow]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    errors = (f"{name}{part}" for name in _ESTIMATES for part in ("", "_error"))
    writer.writerow(("ensemble", "sampler", "faults", *_PLAIN, *errors))
    for row in rows:
        estimates = (
            getattr(getattr(row, name), part, None) for name in _ESTIMATES for part in ("mean", "error")
        )
        plain = (getattr(row, name) for name in _PLAIN)
        writer.writerow((row.ensemble, as_cell(row.sampler), " ".join(row.faults), *plain, *estimates))
    return csv_bytes(text.getvalue())


def run(spec: Study, job: JobResources, titles: list[str]) -> Outcome:
    from metavmc.plots.results import figure_png

    job.context.report(Progress(stage="sample", fraction=0))
    cases = list(product(range(len(titles)), spec.samplers, spec.betas))
    children = [spec.sampling_job(spec.panels[panel], sampler, beta) for panel, sampler, beta in cases]
    outcomes = job.context.run_children("sample", children)
    results = [outcome.result for outcome in outcomes]
    rows = [
        _row(titles[panel], sampler.label, beta, result)
        for (panel, sampler, beta), result in zip(cases, results, strict=True)
    ]
    notes = []
    for row, child, result in zip(rows, children, results, strict=True):
        assert isinstance(result, SampleResult)
        notes += [identical_ensemble_note(row.ensemble) for group in result.groups if group.identical]
        notes += [f"{row.sampler}: {note}" for note in unused_in_sampling(child, result)]
    fields = job.parent_fields({"sample": outcomes}) | {"notes": list(dict.fromkeys(notes))}
    study = StudyResult(**fields, reference="none", table=rows)
    return Outcome(study, {"samplers.csv": _csv(rows), "figure.png": figure_png(study, {})})
