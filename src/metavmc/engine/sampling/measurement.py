"""From a recording to estimates with error bars, at one temperature."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.mcmc.systems import ColorSystem, System
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.verdict import DrawEvidence
from metavmc.engine.stats.estimates import mean_and_error
from metavmc.engine.stats.series import Series, binder, block_means, correlated_mean, standard_error
from metavmc.spec.sampling import Histogram, Temperature, TimeCorrelation
from metavmc.spec.starts import Estimate

BINDERS = ("binder", "overlap_binder")
_BINS = 80


class TemperatureResult(NamedTuple):
    """One problem at one temperature."""

    temperature: Temperature
    moments: list[tuple[float, float]]
    """The second and fourth moments behind each of BINDERS, since an average needs them and not the ratio."""


def histogram(edges: list[float], shares: Reals) -> Histogram:
    """From independent rows of shares."""
    means, errors = mean_and_error(shares, 0)
    return Histogram(edges=edges, probabilities=means.tolist(), errors=errors.tolist())


def _overlap_distribution(system: System, agreements: Series) -> Histogram:
    """Each bin holds equally many of the values that an overlap can take."""
    lowest = -(-system.n // len(system.values)) if system.symmetric else 0
    width = (system.n - lowest) // _BINS + 1
    bins, pairs = (system.n - lowest) // width + 1, len(agreements)
    places = (agreements - lowest) // width + bins * np.arange(pairs, dtype=np.int32)[:, None]
    shares = np.bincount(places.ravel(), minlength=pairs * bins).reshape(pairs, bins) / agreements.shape[1]
    return histogram(system.overlap(lowest - 0.5 + width * np.arange(bins + 1)).tolist(), shares)


def _thermodynamics(recording: Recording, index: int, beta: float) -> dict[str, Estimate]:
    """The entropy and the free energy, from all chains that ran."""
    bennett, system = recording.draws.bennett, recording.system
    if not bennett or not (found := bennett.log_ratio(int(recording.rungs[index]))):
        return {}
    (ratio, influences), energies = found, recording.series(index)["energy"]
    log_z = ratio + system.n * math.log(len(system.values))
    entropy_error = standard_error(influences + beta * bennett.block_means(energies))
    fields = {"entropy": Estimate(mean=log_z + beta * energies.mean(), error=entropy_error)}
    if beta > 1e-100:
        fields["free_energy"] = Estimate(
            mean=system.offset - log_z / beta, error=standard_error(influences) / beta
        )
    return fields


def measure(
    recording: Recording, index: int, evidence: DrawEvidence, failures: list[str]
) -> TemperatureResult:
    """The results at the rung number `index` of the recording."""
    system, beta, rung = evidence.system, evidence.beta, recording.rungs[index]
    taus = defaultdict(lambda: 1.0, {name: mixing.tau or 1.0 for name, mixing in evidence.mixing.items()})
    energies = recording.series(index)["energy"][: evidence.chains]
    energy = correlated_mean(energies, taus["energy"])
    fields: dict[str, Any] = {"energy": Estimate(mean=system.offset + energy.mean, error=energy.error)}
    if beta is not None:
        heats = np.square(beta * (energies - energy.mean)) / system.n
        # A state too rare to have been drawn lies about ln(draws) / beta above the others.
        unseen = min(math.log(heats.size), beta * system.span) ** 2 / system.n
        fields["specific_heat"] = correlated_mean(heats, 1.0, max(unseen, heats.max()) * taus["energy"])
        fields |= _thermodynamics(recording, index, beta)
    magnetization, overlap = (system.overlap(evidence.series[name]) for name in ("magnetization", "overlap"))
    step = float(system.overlap(1) - system.overlap(0))
    fields["overlap"] = correlated_mean(overlap, taus["overlap"], step)
    if system.symmetric:
        fields["abs_magnetization"] = correlated_mean(magnetization, taus["magnetization"], step)
        fields["magnetization"] = None if isinstance(system, ColorSystem) else Estimate(mean=0, error=0)
    else:
        fields["abs_magnetization"] = correlated_mean(np.abs(magnetization), 1.0, step)
        fields["magnetization"] = correlated_mean(magnetization, taus["magnetization"], step)
    moments = []
    for name, values in zip(BINDERS, (magnetization, overlap), strict=True):
        second, fourth = block_means(squared := values * values), block_means(squared * squared)
        fields[name] = binder(second, fourth)
        moments.append((second.sum() / second.size, fourth.sum() / fourth.size))
    seen = recording.draws.origins > 0
    correlation = recording.draws.correlations[seen, index] / recording.draws.origins[seen]
    rates = {name: rate[0, rung] for name, rate in recording.replicas.acceptance().items()}
    temperature = Temperature(
        **fields,
        **dict(evidence.worst),
        beta=beta,
        converged=not failures,
        reasons=failures,
        overlap_distribution=_overlap_distribution(system, evidence.series["overlap"]),
        time_correlation=TimeCorrelation(
            sweeps=(recording.lags[seen] * recording.draws.thin).tolist(),
            overlaps=system.overlap(correlation).tolist(),
        ),
        acceptance={name: rate for name, rate in rates.items() if not math.isnan(rate)},
        round_trips=evidence.round_trips,
        observables=evidence.mixing,
        network=evidence.network,
    )
    return TemperatureResult(temperature, moments)
