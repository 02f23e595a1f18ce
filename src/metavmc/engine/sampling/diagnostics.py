"""Autocorrelation times, R-hat and error bars of series shaped (chain, draw).

The estimators are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (arXiv:1903.08008).
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray
from scipy.special import ndtri

from metavmc.engine.kernels.replica_numba import Reals
from metavmc.spec.sampling import Mixing

Series = NDArray[Any]

_FEWEST_DRAWS = 8
_FEWEST_BLOCKS = 32
_FIRST_LAGS = 24
"""Most sums end within these, for half the work."""


def variance(values: Reals) -> float:
    """Unbiased, and 0 for one value. On the few values that it gets, numpy's own takes five times as long."""
    deviations = values.ravel() - values.sum() / values.size
    return float((deviations * deviations).sum()) / max(1, values.size - 1)


def _lag_sums(series: NDArray[np.float32], lags: int) -> Reals:
    """The sums over all chains of the products of draws that lie 0 to `lags - 1` apart."""
    length = scipy.fft.next_fast_len(series.shape[1] + lags, real=True)
    parts = scipy.fft.rfft(series, length).view(np.float32)
    power = np.einsum("ck,ck->k", parts, parts)
    return np.asarray(scipy.fft.irfft(power[::2] + power[1::2], length)[:lags], np.float64)


def integrated_time(series: Series) -> float | None:
    """`1 + 2 * sum of autocorrelations`, at least 1, and None if no chain moves.

    Chains that differ from each other count as correlated at every lag. The sum ends where the sums of
    pairs of lags stop being positive (Geyer), which misses less of a slow tail than a fixed window.
    """
    chains, draws = series.shape
    means = series.mean(1)
    if draws < _FEWEST_DRAWS or not (size := float((series.max(1) - series.min(1)).max())):
        return None
    centred = ((series - means[:, None]) * (1 / size)).astype(np.float32)
    between = variance(means / size)
    for lags in (min(_FIRST_LAGS, draws), draws):
        covariances = _lag_sums(centred, lags) / (chains * draws)
        correlations = 1 - (covariances[0] * draws / (draws - 1) - covariances) / (covariances[0] + between)
        correlations[0] = 1
        pairs = np.minimum.accumulate(correlations[: lags - 1 : 2] + correlations[1::2])
        if pairs[-1] <= 0:
            break
    return max(1.0, 2 * float(pairs[pairs > 0].sum()) - 1)


@lru_cache(maxsize=4)
def _scores_by_half_rank(count: int) -> NDArray[np.float32]:
    scores: NDArray[np.float32] = ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)).astype(
        np.float32
    )
    return scores


def _normal_scores(series: Series) -> NDArray[np.float32]:
    """The normal quantile of each value's rank. Ties share their mean rank."""
    if series.dtype.kind == "i":
        levels = series - series.min()
        counts = np.bincount(levels.ravel())
    else:
        _, levels, counts = np.unique(series, return_inverse=True, return_counts=True)
    scores = _scores_by_half_rank(series.size).take(2 * counts.cumsum() - counts - 1, mode="clip")
    return np.asarray(scores.take(levels))


def r_hat(series: Series) -> float | None:
    """Split and rank-normalised. None if no half of a chain moves."""
    if (half := series.shape[1] // 2) < _FEWEST_DRAWS // 2:
        return None
    pieces = _normal_scores(np.delete(series, half, 1) if series.shape[1] % 2 else series).reshape(-1, half)
    firsts = pieces[:, :1].copy()
    pieces -= firsts  # A piece that never moves then has a variance of exactly 0.
    shifts = pieces.sum(1).astype(float) / half
    squares = np.einsum("pd,pd->p", pieces, pieces).astype(float)
    if (within := (squares.sum() - half * shifts @ shifts) / (len(pieces) * (half - 1))) <= 0:
        return None
    return math.sqrt((half - 1) / half + variance(firsts[:, 0] + shifts) / within)


def mixing(series: Series) -> Mixing:
    tau = integrated_time(series)
    return Mixing(tau=tau, ess=tau and series.size / tau, r_hat=r_hat(series))


def block_means(series: Series) -> Reals:
    """The means of a few equal stretches of each chain, which are nearly independent if it has mixed."""
    chains, draws = series.shape
    blocks = min(draws, max(4, _FEWEST_BLOCKS // chains))
    means: Reals = series[:, draws % blocks :].reshape(chains, blocks, -1).mean(2)
    return means


def standard_error(blocks: Reals) -> float:
    """Of the mean of `block_means`: from the blocks, or from whole chains if those scatter more."""
    return math.sqrt(
        max(variance(values) / values.size for values in (blocks, blocks.sum(1) / blocks.shape[1]))
    )
