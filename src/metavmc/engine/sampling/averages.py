"""Averages over disorder. Error bars come from the scatter between problems, thermal noise included."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.measurement import BINDERS, TemperatureResult, histogram
from metavmc.engine.stats.estimates import pooled
from metavmc.engine.stats.series import binder
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Histogram, SampledProblem, Temperature, TimeCorrelation
from metavmc.spec.starts import Estimate

_MEANS = (
    "energy",
    "specific_heat",
    "free_energy",
    "entropy",
    "magnetization",
    "abs_magnetization",
    "overlap",
)
_NAMED_FAILURES = 10


class FinishedRun(NamedTuple):
    problem: SampledProblem
    arrays: Arrays
    """Its kept samples, and its `averaging_arrays`."""


def averaging_arrays(measured: Sequence[TemperatureResult]) -> Arrays:
    """What an average needs of one problem beyond its estimates. Arrays keep thousands of problems small."""
    histograms = [found for one in measured if (found := one.temperature.overlap_distribution)]
    curves = [curve for one in measured if (curve := one.temperature.time_correlation)]
    return {
        "moments": np.array([one.moments for one in measured]),
        "edges": np.array(histograms[0].edges),
        "shares": np.array([found.probabilities for found in histograms]),
        "lags": np.array(curves[0].sweeps),
        "correlations": np.array([curve.overlaps for curve in curves]),
    }


def without_details(temperature: Temperature) -> Temperature:
    return temperature.model_copy(
        update={"overlap_distribution": None, "time_correlation": None, "observables": {}}
    )


def _mean(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """None unless every problem has an estimate."""
    known = [each for each in estimates if each is not None]
    return pooled(known, floor=True) if len(known) == len(estimates) else None


def _histogram(parts: Sequence[Arrays], index: int) -> Histogram | None:
    edges = parts[0]["edges"].tolist()
    if any(part["edges"].tolist() != edges for part in parts):
        return None
    return histogram(edges, np.array([part["shares"][index] for part in parts]))


def _time_correlation(parts: Sequence[Arrays], index: int) -> TimeCorrelation | None:
    """Over the lags that every problem's curve spans, since `auto` thins each in its own way."""
    if not all(len(part["lags"]) for part in parts):
        return None
    lags = max((part["lags"] for part in parts), key=lambda lags: lags[0])
    lags = lags[lags <= min(part["lags"][-1] for part in parts)]
    overlaps = [np.interp(np.log(lags), np.log(part["lags"]), part["correlations"][index]) for part in parts]
    return TimeCorrelation(sweeps=lags.tolist(), overlaps=np.mean(overlaps, 0).tolist())


def _network(reports: Sequence[NetworkReport | None]) -> NetworkReport | None:
    """Figures are averaged. Each fault that any problem has is named, in the words of the first."""
    known = [report for report in reports if report]
    if len(known) < len(reports):
        return None
    fields: dict[str, Any] = {}
    for name in NetworkReport.model_fields:
        column = [getattr(report, name) for report in known]
        if None in column:
            fields[name] = None
        elif isinstance(column[0], Estimate | float):
            fields[name] = fmean(column) if isinstance(column[0], float) else _mean(column)
        elif isinstance(column[0], int):
            fields[name] = max(column)
    faults = {
        fault: reason
        for report in reversed(known)
        for fault, reason in zip(report.faults, report.reasons, strict=False)
    }
    return known[0].model_copy(update=fields | {"faults": list(faults), "reasons": list(faults.values())})


def averages(finished: Mapping[int, FinishedRun]) -> list[Temperature]:
    """The mean over these problems at each temperature. Mixing is that of the worst problem."""
    if len(finished) < 2:
        return [row for each in finished.values() for row in each.problem.temperatures]
    columns = zip(*(each.problem.temperatures for each in finished.values()), strict=True)
    parts = [each.arrays for each in finished.values()]
    return [_average(column, parts, index, list(finished)) for index, column in enumerate(columns)]


def _average(
    each: Sequence[Temperature], parts: Sequence[Arrays], index: int, indices: list[int]
) -> Temperature:
    def column(name: str) -> list[Any]:
        return [getattr(temperature, name) for temperature in each]

    fields: dict[str, Any] = {name: _mean(column(name)) for name in _MEANS}
    moments = np.stack([part["moments"][index] for part in parts], -1)[..., None]
    fields |= {name: binder(*pair) for name, pair in zip(BINDERS, moments, strict=True)}
    for name, worst in (("ess", min), ("tau", max), ("r_hat", max), ("round_trips", min)):
        fields[name] = None if None in column(name) else worst(column(name))
    moves = [name for name in each[0].acceptance if all(name in rates for rates in column("acceptance"))]
    failed, reasons = [number for number, one in enumerate(each) if not one.converged], []
    if failed:
        numbers = ", ".join(str(indices[number]) for number in failed[:_NAMED_FAILURES])
        more = " and more" if len(failed) > _NAMED_FAILURES else ""
        reasons = [f"{len(failed)} of {len(each)} problems did not converge: {numbers}{more}."]
        reasons += [f"Problem {indices[failed[0]]}: {reason}" for reason in each[failed[0]].reasons]
    return Temperature(
        **fields,
        beta=each[0].beta,
        converged=not failed,
        reasons=reasons,
        network=_network(column("network")),
        overlap_distribution=_histogram(parts, index),
        time_correlation=_time_correlation(parts, index),
        acceptance={name: fmean(rates[name] for rates in column("acceptance")) for name in moves},
    )
