"""The tensors of the deep wavefunction. They fit any Hamiltonian, of any size."""

SITE_FEATURES, PAIR_FEATURES, LINK_FEATURES = 8, 16, 16
DEPTH = 3
"""The rounds of message passing."""
WIDTH_STEP = 16
"""Widths are whole SIMD vectors."""


def deep_width(hidden: int) -> int:
    return -(-hidden // WIDTH_STEP) * WIDTH_STEP


def deep_shapes(width: int, parts: int, depth: int = DEPTH) -> dict[str, tuple[int, ...]]:
    """In the order of the flat vector. `parts` is 1 for a real network, and 2 for a complex one."""
    return {
        "sites": (SITE_FEATURES, width),
        "pairs": (PAIR_FEATURES, width),
        "send": (depth, width, width),
        "gates": (depth, LINK_FEATURES, width),
        "biases": (depth, width),
        "mix": (depth, width, width),
        "head": (parts, width, width),
        "head_bias": (parts, width),
    }
