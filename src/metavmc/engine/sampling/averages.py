"""Averages over disorder. Error bars come from the scatter between problems, thermal noise included."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from metavmc.engine.sampling.estimates import Measured, binder
from metavmc.engine.statistics import estimate
from metavmc.spec.sampling import Histogram, Temperature, TimeCorrelation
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


def _mean(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """A few problems can agree by chance, so the error is at least the thermal one."""
    known = [each for each in estimates if each is not None]
    if len(known) < len(estimates):
        return None
    between, thermal = estimate([each.mean for each in known]), math.hypot(*(each.error for each in known))
    return Estimate(mean=between.mean, error=max(between.error, thermal / len(known)))


def _histogram(histograms: Sequence[Histogram | None]) -> Histogram | None:
    known = [each for each in histograms if each and histograms[0] and each.edges == histograms[0].edges]
    if len(known) < len(histograms):
        return None
    shares = np.array([each.probabilities for each in known])
    errors = shares.std(0, ddof=1) / math.sqrt(len(known))
    return Histogram(edges=known[0].edges, probabilities=shares.mean(0).tolist(), errors=errors.tolist())


def _time_correlation(curves: Sequence[TimeCorrelation | None]) -> TimeCorrelation | None:
    """Over the lags that every problem's curve spans, since `auto` thins each in its own way."""
    known = [curve for curve in curves if curve and curve.sweeps]
    if len(known) < len(curves):
        return None
    latest = max(known, key=lambda curve: curve.sweeps[0])
    lags = [lag for lag in latest.sweeps if lag <= min(curve.sweeps[-1] for curve in known)]
    overlaps = [np.interp(np.log(lags), np.log(curve.sweeps), curve.overlaps) for curve in known]
    return TimeCorrelation(sweeps=lags, overlaps=np.mean(overlaps, 0).tolist())


def average(measured: Sequence[Measured], first: int = 0) -> Temperature:
    """Of the problems from number `first` on, at one temperature. Mixing is that of the worst problem."""
    if len(measured) == 1:
        return measured[0].temperature
    each = [one.temperature for one in measured]

    def column(name: str) -> list[Any]:
        return [getattr(temperature, name) for temperature in each]

    fields: dict[str, Any] = {name: _mean(column(name)) for name in _MEANS}
    for name in measured[0].moments:
        fields[name] = binder(*np.array([one.moments[name] for one in measured]).T[:, :, None])
    for name, worst in (("ess", min), ("tau", max), ("r_hat", max), ("round_trips", min)):
        fields[name] = None if None in column(name) else worst(column(name))
    moves = [name for name in each[0].acceptance if all(name in rates for rates in column("acceptance"))]
    failed, reasons = [index for index, one in enumerate(each) if not one.converged], []
    if failed:
        numbers = ", ".join(str(first + index) for index in failed[:_NAMED_FAILURES])
        more = " and more" if len(failed) > _NAMED_FAILURES else ""
        reasons = [f"{len(failed)} of {len(each)} problems did not converge: {numbers}{more}."]
        reasons += [f"Problem {first + failed[0]}: {reason}" for reason in each[failed[0]].reasons]
    return Temperature(
        **fields,
        beta=each[0].beta,
        converged=not failed,
        reasons=reasons,
        overlap_distribution=_histogram(column("overlap_distribution")),
        time_correlation=_time_correlation(column("time_correlation")),
        acceptance={name: fmean(rates[name] for rates in column("acceptance")) for name in moves},
    )
