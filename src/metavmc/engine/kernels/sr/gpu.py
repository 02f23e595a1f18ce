"""The kernels of stochastic reconfiguration for GPUs. See `reference`, whose matrix algebra serves too."""

import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.sr.reference import along, fit, solve

__all__ = ["along", "derivatives", "fit", "solve"]

_PARAMETERS, _CHAINS = 16, 32


@jit(do_not_specialize=["most", "height"])
def _derivatives(
    members: tl.tensor,
    spins: tl.tensor,
    features: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    most: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    chains: tl.tensor,
    PARAMETERS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    first = (tl.program_id(0) // (chains // CHAINS)).to(tl.int64) * PARAMETERS
    task, row = first // count, first + tl.arange(0, PARAMETERS)[:, None]
    chain = tl.program_id(0) % (chains // CHAINS) * CHAINS + tl.arange(0, CHAINS)[None, :]
    total = tl.zeros((PARAMETERS, CHAINS), tl.float32)
    for member in range(most):
        entry = tl.load(members + row * most + member).to(tl.int32)
        spin = tl.load(spins + (task * height + entry // width) * chains + chain, entry >= 0, 0.0)
        total += spin * tl.load(features + (task * width + entry % width) * chains + chain, entry >= 0, 0.0)
    tl.store(sums + row * chains + chain, total)


def derivatives(members: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    (tasks, count, most), (_, height, chains) = members.shape, spins.shape
    sums = spins.new_empty(tasks, count, chains)
    _derivatives[(sums.numel() // (_PARAMETERS * _CHAINS),)](
        members, spins, features, sums, count, most, height, features.shape[1], chains, _PARAMETERS, _CHAINS
    )
    return sums
