"""The sizes to which the kernels' arrays are padded, so that problems of about one size share a batch."""

from metavmc.engine.kernels.simd import LANES


def _round_up(size: int, least_step: int) -> int:
    step = max(least_step, 1 << max(0, size.bit_length() - 4))
    return -(-size // step) * step


def padded_sites(n: int) -> int:
    return _round_up(n + 1, 8)


def padded_shape(n: int, hidden: int) -> tuple[int, int]:
    """Of an RBM's matrix."""
    return padded_sites(n), _round_up(hidden + 1, LANES)
