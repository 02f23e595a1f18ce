"""From a recording to estimates with error bars, and from many problems' estimates to their average."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from metavmc.engine.kernels.replica_numba import Reals
from metavmc.engine.sampling.diagnostics import Series, block_means, standard_error
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.systems import ColorSystem, System
from metavmc.engine.sampling.verdict import Evidence, Failure
from metavmc.spec.sampling import Histogram, Temperature, TimeCorrelation
from metavmc.spec.starts import Estimate

BINDERS = ("binder", "overlap_binder")
_BINS = 80


class Measured(NamedTuple):
    """One problem at one temperature."""

    temperature: Temperature
    moments: list[tuple[float, float]]
    """The second and fourth moments behind each of BINDERS, since an average needs them and not the ratio."""


def _mean(series: Series) -> Estimate:
    return Estimate(mean=series.mean(), error=standard_error(block_means(series)))


def binder(second: Reals, fourth: Reals) -> Estimate | None:
    """From block means of the moments. The error is that of the ratio's tangent."""
    if not (scale := second.mean()):
        return None
    ratio = fourth.mean() / (3 * scale**2)
    return Estimate(
        mean=1 - ratio, error=standard_error(fourth / (3 * scale**2) - 2 * ratio * second / scale)
    )


def histogram(edges: list[float], shares: Reals) -> Histogram:
    """From independent rows of shares."""
    errors = shares.std(0, ddof=1) / math.sqrt(len(shares))
    return Histogram(edges=edges, probabilities=shares.mean(0).tolist(), errors=errors.tolist())


def _overlap_distribution(system: System, agreements: Series) -> Histogram:
    """Each bin holds equally many of the values that an overlap can take."""
    lowest = -(-system.n // len(system.values)) if system.symmetric else 0
    width = (system.n - lowest) // _BINS + 1
    bins, pairs = (system.n - lowest) // width + 1, len(agreements)
    places = (agreements - lowest) // width + bins * np.arange(pairs, dtype=np.int32)[:, None]
    shares = np.bincount(places.ravel(), minlength=pairs * bins).reshape(pairs, bins) / agreements.shape[1]
    return histogram(system.overlap(lowest - 0.5 + width * np.arange(bins + 1)).tolist(), shares)


def log_partitions(recording: Recording) -> Reals | None:
    """ln Z without the offset, shaped (rung, 1 + chain): from all chains, then from all but each."""
    sampler, steps = recording.sampler, recording.sums["steps"]
    if not sampler.tempering or sampler.betas[0] > 0:
        return None
    whole, chains = logsumexp(steps, 1, keepdims=True), steps.shape[1]
    rest = whole + np.log1p(-np.minimum(np.exp(steps - whole), 1 - 1e-15)) - math.log(chains - 1)
    ratios = np.hstack([whole - math.log(chains), rest]) - math.log(recording.drawn)
    hottest = np.full((1, 1 + chains), sampler.system.n * math.log(len(sampler.system.values)))
    return np.vstack([hottest, ratios]).cumsum(0)


def _jackknife(values: Reals) -> Estimate:
    return Estimate(mean=values[0], error=values[1:].std() * math.sqrt(len(values) - 2))


def measure(
    recording: Recording, index: int, evidence: Evidence, failures: list[Failure], log_z: Reals | None
) -> Measured:
    """The results at the rung number `index` of the recording."""
    system, beta, rung = evidence.system, evidence.beta, recording.rungs[index]
    energies = recording.series(index)["energy"]
    own = energies[: evidence.chains]
    level = own[0, 0] + (own - own[0, 0]).mean()
    deviations = own - level
    squares, tau = np.square(deviations), getattr(evidence.mixing.get("energy"), "tau", None) or 1
    error = max(standard_error(block_means(deviations)), math.sqrt(squares.mean() * tau / own.size))
    fields: dict[str, Any] = {"energy": Estimate(mean=system.offset + level, error=error)}
    if beta is not None:
        fields["specific_heat"] = _scaled(
            _mean(squares / (top := squares.max() or 1.0)), beta**2 * top / system.n
        )
    if beta is not None and log_z is not None:
        chains = energies.mean(1)
        means = np.append(chains.mean(), (chains.sum() - chains) / (len(chains) - 1))
        fields["entropy"] = _jackknife(log_z[rung] + beta * means)
        fields["free_energy"] = _jackknife(system.offset - log_z[rung] / beta) if beta > 1e-100 else None
    magnetization, overlap = (system.overlap(evidence.series[name]) for name in ("magnetization", "overlap"))
    if not isinstance(system, ColorSystem):
        fields["magnetization"] = Estimate(mean=0, error=0) if system.symmetric else _mean(magnetization)
    moments = []
    for name, values in zip(BINDERS, (magnetization, overlap), strict=True):
        second, fourth = block_means(squared := values * values), block_means(squared * squared)
        fields[name] = binder(second, fourth)
        moments.append((second.mean(), fourth.mean()))
    seen = recording.sums["origins"] > 0
    correlation = recording.sums["correlation"][seen, index] / recording.sums["origins"][seen]
    rates = {name: rate[rung] for name, rate in recording.sampler.acceptance().items()}
    temperature = Temperature(
        **fields,
        **dict(evidence.worst),
        beta=beta,
        converged=not failures,
        reasons=[failure.text for failure in failures],
        abs_magnetization=_mean(np.abs(magnetization)),
        overlap=_mean(overlap),
        overlap_distribution=_overlap_distribution(system, evidence.series["overlap"]),
        time_correlation=TimeCorrelation(
            sweeps=(recording.lags[seen] * recording.thin).tolist(),
            overlaps=system.overlap(correlation).tolist(),
        ),
        acceptance={name: rate for name, rate in rates.items() if not math.isnan(rate)},
        round_trips=evidence.round_trips,
        observables=evidence.mixing,
    )
    return Measured(temperature=temperature, moments=moments)


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    return Estimate(mean=estimate.mean * factor, error=estimate.error * factor)
