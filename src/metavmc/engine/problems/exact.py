"""The best states of a small problem, by enumeration in exact arithmetic.

Every float is a whole multiple of a power of two, so the user's own coefficients become integers, which
are split into limbs. A weight of 1e-30 therefore still breaks a tie between weights of 1e30.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.entry_points import entry_point
from metavmc.engine.kernels.host.enumeration import LIMB_BITS, scan
from metavmc.engine.problems.model import SpinModel, Spins
from metavmc.errors import TooLargeError
from metavmc.spec.problems import Ising, MaxCut, Problem

TINY_BITS = 24
MAX_BITS = 40
_LOW_BITS = 9
_STEPS_PER_CALL = 2**15


def _free_bits(problem: Problem) -> int:
    return problem.n - isinstance(problem, MaxCut)


def is_tiny(model: SpinModel) -> bool:
    """Whether enumeration takes no more than a few milliseconds."""
    return _free_bits(model.problem) <= TINY_BITS


@entry_point()
def best_states(
    model: SpinModel, keep: int = 1, should_stop: Callable[[], bool] = lambda: False
) -> tuple[Spins, bool]:
    """The `keep` best distinct states (state, n + 1), best first, and whether every state was seen.

    A cut and its mirror image count as one. There are fewer than `keep` only if no more exist.
    """
    bits = _free_bits(model.problem)
    if bits > MAX_BITS:
        raise TooLargeError(f"{model.n} variables are too many to enumerate; the limit is {MAX_BITS}")
    limbs = _limbs(model.problem)[:, :bits, :bits]
    low = min(bits, _LOW_BITS)
    best = np.arange(2**low)
    low_bits = _unpack(best, low)
    table = _values(limbs[:, :low, :low], best)
    cross = np.ascontiguousarray((low_bits @ limbs[:, :low, low:]).transpose(2, 0, 1))
    high = limbs[:, low:, low:] + np.tril(limbs[:, low:, low:].mT, -1)
    best, values = _lowest(best, table, keep)
    found = np.empty(keep + 2 ** (low + 1), np.int64)
    step, end = 1, 2 ** (bits - low)
    while step < end and not should_stop():
        bar = values[:, -1].copy() if len(best) == keep else np.full(len(limbs), np.inf)
        pause = min(end, step + _STEPS_PER_CALL // len(limbs))
        step, count = scan(table, cross, high, bar, step, pause, found)
        if count:
            fresh = found[:count]
            best, values = _lowest(np.append(best, fresh), np.hstack([values, _values(limbs, fresh)]), keep)
    return model.spins(_unpack(best, model.n)), step == end


def _limbs(problem: Problem) -> NDArray[np.float64]:
    """An upper triangular integer QUBO (limb, n, n) whose minima are the problem's best states."""
    pairs = problem.pairs
    fields = (problem.fields or []) if isinstance(problem, Ising) else []
    ratios = [value.as_integer_ratio() for value in [*pairs.values.tolist(), *fields]]
    denominator = max((below for _, below in ratios), default=1)
    whole = np.array([above * (denominator // below) for above, below in ratios], object)
    whole //= math.gcd(*whole) or 1
    matrix = np.zeros((problem.n, problem.n), object)
    matrix[pairs.rows, pairs.cols] = whole[: len(pairs)]
    if isinstance(problem, MaxCut | Ising):
        # Up to a constant, minus a cut edge and half a product of spins are both 2 x_i x_j - x_i - x_j.
        linear = -matrix.sum(0) - matrix.sum(1)
        linear[: len(fields)] += whole[len(pairs) :]
        matrix = 2 * matrix + np.diag(linear)
    elif problem.maximise:
        matrix = -matrix
    limbs = []
    while np.abs(matrix).max() >> LIMB_BITS:
        limbs.append(matrix & (2**LIMB_BITS - 1))
        matrix >>= LIMB_BITS
    return np.array([matrix, *reversed(limbs)], np.float64)


def _unpack(states: NDArray[np.int64], bits: int) -> NDArray[np.float64]:
    octets = states.astype("<i8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=bits, bitorder="little").astype(np.float64)


def _values(limbs: NDArray[np.float64], states: NDArray[np.int64]) -> NDArray[np.float64]:
    bits = _unpack(states, limbs.shape[1])
    values: NDArray[np.float64] = np.einsum("lsb,sb->ls", bits @ limbs, bits, order="C")
    return values


def _lowest(
    states: NDArray[np.int64], values: NDArray[np.float64], keep: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The `keep` lowest states, in order, with their values (limb, state)."""
    digits = values[::-1].astype(np.int64)
    for place in range(len(digits) - 1):
        digits[place + 1] += digits[place] >> LIMB_BITS
        digits[place] &= 2**LIMB_BITS - 1
    order = np.lexsort(digits)[:keep]
    return states[order], values[:, order]
