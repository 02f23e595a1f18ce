"""What the autoregressive kernels know of each network. Weights are float32, and indices int32.

Every kernel takes one of these, and then the same five arguments. `channels` is 1 for spins, and else the
number of colours. `values` (state, site) is int8, and holds colours, or 0 and 1 for the spins +1 and -1. The
sites before `first` are given. The first `scored` states are left as they are, and the others are drawn in
place, from the stream `key` (an int64 tensor) at the position `site * states + state`. The result is the
float64 log-probability of each state's sites from `first` on. One call thus scores a chain's state and draws
its proposal.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torch import Tensor

Layers = TypeVar("Layers")
DrawArguments = tuple[int, Tensor, int, int, Tensor]
"""`channels`, `values`, `first`, `scored` and `key`."""
Draw = Callable[[Layers, *DrawArguments], Tensor]


class Masked(NamedTuple):
    """Masked linear layers with PReLU between them.

    Layer l has `widths[l + 1]` units for each site, and its units and inputs are ordered by site. Hidden
    layers have one width. The flat `weights` hold the layers' whole matrices (unit, input), of which the
    first is read for earlier sites, and the others also for the unit's own. `slopes` is for all layers but
    the last. If `widths[0]` is less than `channels`, one layer of width 1 serves each colour in turn.
    """

    widths: tuple[int, ...]
    weights: Tensor
    biases: Tensor
    slopes: Tensor


class SiteNetworks(NamedTuple):
    """A small network for each site, on the local fields that the earlier sites leave at later ones.

    Row i of the sparse matrix (`starts`, `later`, `couplings`) holds site i's couplings to later sites.
    Site i reads the fields at `watched[i]` with `weights` (site, unit, watched) and `biases` (site, unit).
    Its logit is `gain` times its own field, plus unit 0, plus `readout[i]` times the tanh of the other units.
    """

    starts: Tensor
    later: Tensor
    couplings: Tensor
    fields: Tensor
    watched: Tensor
    weights: Tensor
    biases: Tensor
    readout: Tensor
    gain: Tensor


class RunningSum(NamedTuple):
    """`z_i = biases_i + outward_i (sigmoid(start + sum_{j<i} inward_j x_j) - 1/2)`."""

    inward: Tensor
    """Shaped (site, unit, channel)."""
    start: Tensor
    outward: Tensor
    """Shaped (site, channel, unit)."""
    biases: Tensor


class Table(NamedTuple):
    logits: Tensor
    """By site, and by the number of earlier spins that are down."""


class NestedSigmoids(NamedTuple):
    """`z_i = biases_i + own_i xi_ii`, plus the readout of nested ln sigmoids of `+xi_il` and `-xi_il`, l > i.

    `xi_il = fields_l + sum_{j<i} couplings_jl s_j`. Pairs (i, l) are in the order of the upper triangle.
    """

    couplings: Tensor
    fields: Tensor
    own: Tensor
    biases: Tensor
    slopes: Tensor
    """Shaped (depth, sign, pair, 1), as are the shifts."""
    shifts: Tensor
    readout: Tensor


class GraphRounds(NamedTuple):
    """Rounds of `v <- relu(v own + (means v) others + biases)` on each site's neighbourhood.

    A site's first `v` is the `embedding` of its inputs, of whether it is drawn yet, of its field, and of a 1.
    """

    near: Tensor
    """Shaped (site, slot): the site itself, and then the others by their distance."""
    counts: Tensor
    """Shaped (site, round + 1): the slots that are read before each round, and after the last."""
    most: tuple[int, ...]
    """The largest of each of those counts."""
    means: Tensor
    """Shaped (site, slot, slot)."""
    fields: Tensor
    embedding: Tensor
    own: Tensor
    others: Tensor
    biases: Tensor
    readout: Tensor
    """Shaped (channel, unit)."""
    offsets: Tensor


class Attention(NamedTuple):
    """Pre-norm blocks of causal attention, whose token i is site i - 1. Matrices are (input, output)."""

    heads: int
    """One, or else each has a width that is a power of two."""
    embedding: Tensor
    positions: Tensor
    attention: Tensor
    """For each block, the queries, keys and values side by side."""
    merge: Tensor
    up: Tensor
    biases: Tensor
    down: Tensor
    readout: Tensor
    offsets: Tensor
