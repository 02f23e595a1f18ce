"""The layers of the conditioned start's graph network, in plain torch and float64.

Each vertex holds a drive u and a soft spin x = tanh(u) in every channel. A layer visits the vertices in
turn, which is stable for any couplings, and with its four coefficients c sets

    u <- c0 * u + c1 * x - (c2 / r + c3) * f

where f is the local field of the neighbours' soft spins and r the field's size in a random state.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
Graph = tuple[Array, Array, Array, Array, Array]
"""The symmetric couplings as CSR starts, columns and values; each site's 1 / r; the order of visits."""


def _last_drives(graph: Graph, layers: Tensor, first: Tensor) -> Tensor:
    starts, cols, couplings, scales, order = graph
    drives = list(first)
    for memory, echo, relative, plain in layers:
        for site in order:
            spins, row = torch.stack(drives).tanh(), slice(starts[site], starts[site + 1])
            field = first.new_tensor(couplings[row]) @ spins[cols[row].tolist()]
            push = (relative * scales[site] + plain) * field
            drives[site] = memory * drives[site] + echo * spins[site] - push
    return torch.stack(drives)


def relax(
    graphs: Sequence[Graph],
    layers: Sequence[Array],
    drives: Sequence[Array],
    taped: bool,
    device: torch.device,
) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array]]]:
    """Run each problem's layers on its `drives` (site, channel) in place, and give its soft spins.

    If `taped`, the function that comes with them takes the spins' gradients to those of the layers.
    """
    coefficients = [torch.tensor(own, device=device).double().requires_grad_(taped) for own in layers]
    spins = []
    with torch.enable_grad():
        for graph, own, first in zip(graphs, coefficients, drives, strict=True):
            last = _last_drives(graph, own, own.new_tensor(first))
            first[:] = last.numpy(force=True)
            spins.append(last.tanh())

    def backward(by_spins: Sequence[Array]) -> list[Array]:
        given = [own.new_tensor(by_spin) for own, by_spin in zip(spins, by_spins, strict=True)]
        return [each.numpy(force=True) for each in torch.autograd.grad(spins, coefficients, given)]

    return [own.float().numpy(force=True) for own in spins], backward
