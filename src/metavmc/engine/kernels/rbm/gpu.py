"""The RBM kernels for GPUs. `reference` gives the signatures and shapes.

A program keeps the hidden inputs of a few chains in registers for a whole sweep, with each chain's units
spread over threads. It takes `log cosh` directly, with one exponential, so any weights are safe.
"""

import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import substream, uniform
from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.rbm.reference import correlate, project

__all__ = ["correlate", "energies", "project", "sweep"]

TILE = 512
"""Hidden inputs in one program: 16 for each thread of one warp, which then waits for no other."""
_ROWS = 16


def tiling(width: int, chains: int, parts: int = 1) -> dict[str, int]:
    """The units, chains and warps of a program. A complex unit takes the registers of four real ones."""
    units, tile = triton.next_power_of_2(width), TILE // parts**2
    block = max(1, min(tile // units, chains & -chains))  # It must divide `chains`.
    return {"UNITS": units, "CHAINS": block, "num_warps": min(16, max(1, units // tile))}


def on_device(counter: Counter, like: Tensor) -> Tensor:
    return counter if isinstance(counter, Tensor) else like.new_full((), counter)


@jit
def share(chains: tl.tensor, CHAINS: tl.constexpr, UNITS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's task, its chains as a column, and their units."""
    task, block = tl.program_id(0) // (chains // CHAINS), tl.program_id(0) % (chains // CHAINS)
    # Loads of the whole tile give each thread more units of fewer chains, and so shorter sums across threads.
    unit = tl.broadcast_to(tl.arange(0, UNITS)[None, :], (CHAINS, UNITS))
    return task.to(tl.int64), block * CHAINS + tl.arange(0, CHAINS)[:, None], unit


@jit
def decay(x: tl.tensor) -> tl.tensor:
    """`exp(-2 |x|)`."""
    return tl.exp2(tl.abs(x) * -2.885390082)


@jit
def log_cosh(x: tl.tensor) -> tl.tensor:
    """`log(2 cosh x)`. A Chebyshev fit of `log(1 + e)`, good to 4e-8, is cheaper than the logarithm."""
    e = decay(x)
    fit = ((0.00512610212 * e - 0.0290740646) * e + 0.0775160866) * e - 0.136022476
    fit = (((fit * e + 0.190768807) * e - 0.24835399) * e + 0.333181217) * e - 0.49999445
    return (fit * e + 0.999999966) * e + tl.abs(x)


@jit
def tanh(x: tl.tensor) -> tl.tensor:
    e = decay(x)
    return tl.where(x < 0, e - 1, 1 - e) / (1 + e)


@jit
def accepts(log_ratio: tl.tensor, key: tl.tensor, position: tl.tensor) -> tl.tensor:
    """The heat bath's choice of a state whose log psi is this much higher."""
    return uniform(key, position) * (1 + tl.exp(-2 * log_ratio)) < 1


@jit
def hidden_inputs(
    weights: tl.tensor,
    stride: tl.tensor,
    used: tl.tensor,
    spins: tl.tensor,
    chains: tl.tensor,
    sites: tl.tensor,
) -> tl.tensor:
    """(chain, unit), from pointers to the first row of each. Zeros pad the rows to a multiple of 8."""
    inputs = tl.zeros(weights.shape, tl.float32)
    for _ in range(0, sites, 8):
        for _row in tl.static_range(8):
            inputs += tl.load(spins) * tl.load(weights, used, 0.0)
            spins += chains
            weights += stride
    return inputs


@jit
def _log_psi(inputs: tl.tensor, unit: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(unit == 0, inputs, log_cosh(inputs)), 1, keep_dims=True)


@jit(do_not_specialize=["height", "count"])
def _sweep(
    parameters: tl.tensor,
    sizes: tl.tensor,
    spins: tl.tensor,
    features: tl.tensor,
    keys: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    chains: tl.tensor,
    UNITS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    task, chain, unit = share(chains, CHAINS, UNITS)
    used, sites = unit < width, tl.load(sizes + 2 * task).to(tl.int32)
    weights, own = parameters + task * height * width + unit, spins + task * height * chains + chain
    inputs = hidden_inputs(weights, width, used, own, chains, sites)
    log_psi = _log_psi(inputs, unit)
    for index in range(count):
        key = substream(tl.load(keys + task), tl.load(first) + index)
        proposed = 2 * tl.load(weights, used, 0.0) - inputs
        proposed_log_psi = _log_psi(proposed, unit)
        mirrored = accepts(proposed_log_psi - log_psi, key, chain)
        inputs, log_psi = tl.where(mirrored, proposed, inputs), tl.where(mirrored, proposed_log_psi, log_psi)
        sign = tl.where(mirrored, -1.0, 1.0)  # Each spin takes it when its turn comes.
        row, at = weights + width, own + chains
        next_weights, next_spin = tl.load(row, used, 0.0), tl.load(at)
        for site in range(1, sites):
            spin = next_spin * sign
            proposed = inputs - 2 * spin * next_weights
            # The next site's loads overlap this site's arithmetic.
            row += width
            next_weights = tl.load(row, used & (site + 1 < sites), 0.0)
            next_spin = tl.load(at + chains, site + 1 < sites, 0.0)
            proposed_log_psi = _log_psi(proposed, unit)
            flip = accepts(proposed_log_psi - log_psi, key, site * chains + chain)
            inputs, log_psi = tl.where(flip, proposed, inputs), tl.where(flip, proposed_log_psi, log_psi)
            tl.debug_barrier()  # Every thread has read the old spin.
            tl.store(at, tl.where(flip, -spin, spin))
            at += chains
        tl.debug_barrier()
    places = features + (task * width + unit) * chains + chain
    tl.store(places, tl.where(unit == 0, 1.0, tanh(inputs)), used)


@jit(do_not_specialize=["height"])
def _energies(
    starts: tl.tensor,
    cols: tl.tensor,
    couplings: tl.tensor,
    spins: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    chains: tl.tensor,
    SITES: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    """The terms in a few rows of one task's couplings."""
    part, program = tl.program_id(0) // (chains // CHAINS), tl.program_id(0) % (chains // CHAINS)
    chain, parts = program * CHAINS + tl.arange(0, CHAINS)[None, :], tl.cdiv(height, SITES)
    site = part % parts * SITES + tl.arange(0, SITES)[:, None]
    row, inside = (part // parts).to(tl.int64) * height + site, site < height
    begin = tl.load(starts + row, inside, 0)
    length = (tl.load(starts + row + 1, inside, 0) - begin).to(tl.int32)
    fields = tl.zeros((SITES, CHAINS), tl.float32)
    for first in range(0, tl.max(length), 4):
        for offset in tl.static_range(4):
            present, entry = first + offset < length, begin + first + offset
            other = tl.load(cols + entry, present, 0).to(tl.int64)
            fields += tl.load(couplings + entry, present, 0.0) * tl.load(
                spins + other * chains + chain, present, 0.0
            )
    terms = fields * tl.load(spins + row * chains + chain, inside, 0.0)
    tl.store(sums + part.to(tl.int64) * chains + chain, tl.sum(terms, 0, keep_dims=True))


def sweep(
    parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
) -> Tensor:
    (tasks, height, chains), width = spins.shape, parameters.shape[2]
    features, tile = spins.new_empty(tasks, width, chains), tiling(width, chains)
    tensors = parameters.contiguous(), sizes, spins, features, keys, on_device(first, keys)
    _sweep[(tasks * chains // tile["CHAINS"],)](*tensors, count, height, width, chains, **tile)
    return features


def energies(starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor:
    tasks, height, chains = spins.shape
    sums, block = spins.new_empty(tasks, triton.cdiv(height, _ROWS), chains), tiling(_ROWS, chains)["CHAINS"]
    _energies[(sums.numel() // block,)](starts, cols, couplings, spins, sums, height, chains, _ROWS, block)
    return sums.sum(1)
