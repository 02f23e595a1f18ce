"""Autocorrelation times, R-hat and error bars of series shaped (chain, draw).

The estimators are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (arXiv:1903.08008).
"""

import math
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.host import series as sums
from metavmc.spec.sampling import Mixing
from metavmc.spec.starts import Estimate

Series = NDArray[Any]

_FEWEST_DRAWS = 8
_FEWEST_BLOCKS = 32
_SKEW_WIDENING, _UNSEEN_STEPS = 1.5, 3
_DIRECT_LAGS = 64
"""Most sums end within these. Past them, a Fourier transform is quicker."""


class Moments(NamedTuple):
    mean: float
    size: float
    """The largest deviation from the mean, and the unit of the rest. They are 0 if it is."""
    deviations: Reals
    second: float
    third: float
    fourth: float


def _reals(series: Series) -> Reals:
    return np.ascontiguousarray(series, np.float64)


def _centred(series: Series) -> tuple[Reals, Reals]:
    """The deviations from each row's mean, and the means as a column."""
    centred, means = np.empty(series.shape), np.empty((len(series), 1))
    sums.centre(_reals(series), centred, means)
    return centred, means


def moments(series: Series) -> Moments:
    """The central moments, over all chains together."""
    deviations, mean = _centred(series.reshape(1, -1))
    size, squares = sums.normalise(deviations), deviations * deviations
    pairs = (deviations, deviations), (squares, deviations), (squares, squares)
    return Moments(mean.item(), size, deviations.reshape(series.shape), *starmap(sums.mean_product, pairs))


def _lag_sums(centred: Reals) -> Reals:
    """The sums over all chains of the products of draws, by how far they lie apart."""
    length = scipy.fft.next_fast_len(2 * centred.shape[1], real=True)
    parts = scipy.fft.rfft(centred.astype(np.float32), length).view(np.float32)
    power = np.einsum("ck,ck->k", parts, parts)
    return _reals(scipy.fft.irfft(power[::2] + power[1::2], length)[None, : centred.shape[1]])


def integrated_time(series: Series) -> float | None:
    """`1 + 2 * sum of autocorrelations`, at least 1, and None if no chain moves.

    Chains that differ from each other count as correlated at every lag. The sum ends where the sums of
    pairs of lags stop being positive (Geyer), which misses less of a slow tail than a fixed window.
    """
    centred, means = _centred(series)
    if (draws := series.shape[1]) < _FEWEST_DRAWS or not (size := sums.normalise(centred)):
        return None
    between = sums.variance(means / size)
    total, ended = sums.geyer_sum(centred, between, np.empty((1, min(_DIRECT_LAGS, draws))), False)
    if not ended and draws > _DIRECT_LAGS:
        total, _ = sums.geyer_sum(centred, between, _lag_sums(centred), True)
    return max(1.0, 2 * total - 1)


@lru_cache(maxsize=4)
def _scores_by_half_rank(count: int) -> NDArray[np.float32]:
    scores: NDArray[np.float32] = ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)).astype(
        np.float32
    )
    return scores


def _normal_scores(series: Series) -> Reals:
    """The normal quantile of each value's rank. Ties share their mean rank."""
    if series.dtype.kind == "i":
        levels = np.subtract(series, series.min(), dtype=np.int32).ravel()
    else:
        levels, values = np.empty(series.size, np.int32), _reals(series)
        sums.number_levels(values, values.argsort(None), levels)
    scores = np.empty(series.shape)
    sums.score_ranks(levels, np.zeros(levels.max() + 1, np.int32), _scores_by_half_rank(series.size), scores)
    return scores


def scale_reduction(within: Reals | float, between: Reals | float, draws: int) -> Reals:
    """R-hat for chains of n draws: `sqrt((n - 1) / n + between / within)`.

    `within` is the unbiased variance within a chain, and `between` the variance of the chains' means.
    """
    return np.asarray(np.sqrt((draws - 1) / draws + between / within))


def r_hat(series: Series) -> float | None:
    """Split and rank-normalised, against heavy tails. None if no half of a chain moves."""
    if (half := series.shape[1] // 2) < _FEWEST_DRAWS // 2:
        return None
    pieces = _normal_scores(np.delete(series, half, 1) if series.shape[1] % 2 else series).reshape(-1, half)
    centred, means = _centred(pieces)
    if not (within := sums.mean_product(centred, centred) * half / (half - 1)):
        return None
    return float(scale_reduction(within, sums.variance(means), half))


def measure_mixing(series: Series) -> Mixing:
    tau = integrated_time(series)
    return Mixing(tau=tau, ess=tau and series.size / tau, r_hat=r_hat(series))


def block_means(series: Series, blocks: int | None = None) -> Reals:
    """The means of a few equal stretches of each chain, which are nearly independent if it has mixed."""
    chains, draws = series.shape
    means = np.empty((chains, blocks or min(draws, max(4, _FEWEST_BLOCKS // chains))))
    sums.block_means(_reals(series), means)
    return means


def standard_error(blocks: Reals) -> float:
    """Of the mean of `block_means`: from the blocks, or from whole chains if those scatter more."""
    chains = block_means(blocks, 1)
    return math.sqrt(max(sums.variance(_reals(blocks)) / blocks.size, sums.variance(chains) / len(chains)))


def correlated_mean(series: Series, tau: float, step: float = 0.0) -> Estimate:
    """The mean, with the larger of the errors from blocks and from `tau`, widened in two cases.

    A skewed series that has drawn too few of its rare values also shows too little scatter. One whose
    values lie `step` apart may have drawn none of them.
    """
    mean, size, deviations, variance, third, _ = moments(series)
    effective, error = series.size / tau, 0.0
    if size:
        error = size * max(standard_error(block_means(deviations)), math.sqrt(variance / effective))
        error *= 1 + _SKEW_WIDENING * abs(third) / math.sqrt(variance**3 * effective)
    return Estimate(mean=mean, error=math.hypot(error, _UNSEEN_STEPS * step / effective))


def binder(second: Reals, fourth: Reals) -> Estimate | None:
    """`1 - <x^4> / (3 <x^2>^2)` from block means of the moments, with its error to first order."""
    if not (scale := second.sum() / second.size):
        return None
    ratio = fourth.sum() / fourth.size / (3 * scale**2)
    return Estimate(
        mean=1 - ratio, error=standard_error(fourth / (3 * scale**2) - 2 * ratio * second / scale)
    )


@lru_cache
def _student_limit(freedom: int, false_alarms: float) -> float:
    return float(stdtrit(freedom, 1 - false_alarms / 2))


def shifts(series: Series, false_alarms: float) -> tuple[bool, bool]:
    """Whether the late draws differ from the early ones, and the odd chains from the even ones.

    Student's tests, against the scatter of stretches within each half of a chain.
    """
    chains = len(series) // 2 * 2
    scatter, halves = _centred(block_means(series[:chains], 8).reshape(-1, 4))
    freedom = 6 * chains
    error = math.sqrt(sums.mean_product(scatter, scatter) * scatter.size / freedom / (2 * chains))
    even_early, even_late, odd_early, odd_late = halves.reshape(-1, 4).sum(0).tolist()
    limit = chains * error * _student_limit(freedom, false_alarms)
    return (
        abs((even_late - even_early) + (odd_late - odd_early)) > limit,
        abs((odd_early - even_early) + (odd_late - even_late)) > limit,
    )
