"""The deep wavefunction in plain torch, for any device.

With the features of `Graphs`, the activation f, and `t_i = (1, s_i, 1, s_i, ...)` along the channels:

    x_i  = sites_i @ W_sites + s_i (fields_i + sum_j s_j pairs_ij) @ W_pairs
    m_i  = t_i sum_j (links_ij @ W_gates) t_j (f(x_j) @ W_send) + biases       in each round
    x_i += f(m_i) @ W_mix
    log psi = sum_i visible_i s_i + sum_ic log 2 cosh(x_i @ W_head * 2 / width + head_bias)_c

Spins come in pairs everywhere but with `fields` and `visible`, so without those psi has spin flip.

- `parameters` (problem, weight), or one row that all problems share.
- `spins` (problem, chain, site).
- `moves` (problem, move, 3), `uniforms` (problem, move, chain) and `rates` (problem, move, 1 + site): see
  `networks.wavefunction`. A move of zeros changes nothing, and pads.
"""

import math
from functools import partial

import torch
from torch import Tensor

from metavmc.engine.kernels.deep.layout import KNEE, Form, Graphs
from metavmc.engine.kernels.pauli.reference import side_by_side

_FLOATS_AT_ONCE = 2**24


def activation(x: Tensor) -> Tensor:
    """Shaped like GELU, from a cubic."""
    t = (x / KNEE).clamp(-1, 1)
    return x * (0.5 + t * (0.75 - 0.25 * t * t))


def log_psi(parameters: Tensor, form: Form, graph: Graphs, spins: Tensor) -> Tensor:
    """Of one problem, so no argument has that axis."""
    pieces = torch.split(parameters, [math.prod(shape) for shape in form.shapes.values()])
    sites, pairs, send, gates, biases, mix, head, head_bias = (
        piece.view(shape) for piece, shape in zip(pieces, form.shapes.values(), strict=True)
    )
    sums = graph.fields + torch.einsum("cik,ikf->cif", spins[:, graph.partners], graph.pairs)
    x = graph.sites @ sites + (spins[..., None] * sums) @ pairs
    signs = torch.where(torch.arange(form.width, device=spins.device) % 2 == 1, spins[..., None], 1)
    for layer in range(form.depth):
        sent = signs * (activation(x) @ send[layer])
        received = (sent[:, graph.neighbours] * (graph.links @ gates[layer])).sum(2)
        x = x + activation(signs * received + biases[layer]) @ mix[layer]
    x = x * form.head_gain
    inputs, visible = x @ head[0] + head_bias[0], spins @ graph.visible
    linear = visible[:, 0]
    if form.parts == 2:
        inputs, linear = torch.complex(inputs, x @ head[1] + head_bias[1]), linear + 1j * visible[:, 1]
    inputs = torch.where(inputs.real < 0, -inputs, inputs)
    return linear + ((inputs + torch.log1p(torch.exp(-2 * inputs))).sum(2) * graph.sites[:, 0]).sum(1)


def _in_double(parameters: Tensor, graphs: Graphs) -> tuple[Tensor, Graphs]:
    """A ratio is the difference of two large sums. A caller's script may also have turned on TF32."""
    widened = (tensor.double() if tensor.is_floating_point() else tensor for tensor in graphs)
    return parameters.double().expand(len(graphs.sites), -1), Graphs(*widened)


def _log_psis(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor) -> Tensor:
    each = torch.func.vmap(log_psi, (0, None, 0, 0))
    at_once = max(1, _FLOATS_AT_ONCE // (graphs.neighbours.numel() * form.width + graphs.partners.numel()))
    return torch.cat(
        [each(parameters, form, graphs, some.double()) for some in torch.split(spins, at_once, 1)], 1
    )


def log_sizes(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor) -> Tensor:
    """`log |psi|`, shaped (problem, chain)."""
    parameters, graphs = _in_double(parameters, graphs)
    return _log_psis(parameters, form, graphs, spins).real.float()


def _proposals(spins: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """The states (problem, move, chain, site) after the moves, and whether those apply."""
    numbers = torch.arange(1, spins.shape[2] + 1, device=spins.device)
    flipped = (moves[:, :, :2, None] == numbers).any(2, keepdim=True)
    products, relations = torch.where(flipped, spins[:, None], 1).prod(3), moves[:, :, 2:]
    return torch.where(flipped, -spins[:, None], spins[:, None]), (relations == 0) | (relations == products)


def ratios(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, moves: Tensor) -> Tensor:
    """`psi(s') / psi(s)`, shaped (problem, move, chain). It is 0 where a move does not apply."""
    parameters, graphs = _in_double(parameters, graphs)
    current = _log_psis(parameters, form, graphs, spins)[:, None]
    found = [current[:, :0]]
    for some in torch.split(moves, max(1, _FLOATS_AT_ONCE // spins.numel()), 1) if moves.shape[1] else ():
        states, applies = _proposals(spins, some)
        proposed = _log_psis(parameters, form, graphs, states.flatten(1, 2)).view(applies.shape)
        found.append(torch.where(applies, torch.exp(proposed - current), 0))
    return torch.cat(found, 1).to(torch.float32 if form.parts == 1 else torch.complex64)


def walk(
    parameters: Tensor,
    form: Form,
    graphs: Graphs,
    spins: Tensor,
    moves: Tensor,
    uniforms: Tensor,
    rates: Tensor | None = None,
) -> None:
    """Offer each chain its problem's moves in turn, and change `spins` in place."""
    parameters, graphs = _in_double(parameters, graphs)
    current = _log_psis(parameters, form, graphs, spins).real
    for number in range(moves.shape[1]):
        states, applies = (each[:, 0] for each in _proposals(spins, moves[:, number, None]))
        proposed = _log_psis(parameters, form, graphs, states).real
        ratio = torch.exp(proposed - current)
        chance = ratio.square()
        if rates is not None:
            rate = rates[:, number, :1] + (spins * rates[:, number, None, 1:]).sum(2)
            chance = -torch.expm1(-rate * (ratio + 1 / ratio)) / (1 + 1 / chance)
        taken = applies & (uniforms[:, number] < chance)
        spins.copy_(torch.where(taken[..., None], states, spins))
        current = torch.where(taken, proposed, current)


def derivatives(
    parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, last_layer: bool = False
) -> Tensor:
    """`d log psi / d weight`, shaped (problem, part, chain, weight), for all weights or the last layer's."""
    first = form.last_layer.start if last_layer else 0

    def one(free: Tensor, fixed: Tensor, graph: Graphs, state: Tensor) -> Tensor:
        return side_by_side(log_psi(torch.cat([fixed, free]), form, graph, state[None]), 0)

    vmap, rows = torch.func.vmap, parameters.expand(len(spins), -1)
    each = vmap(vmap(torch.func.jacrev(one), (None, None, None, 0)))
    at_once = max(1, _FLOATS_AT_ONCE // (4 * graphs.neighbours.numel() * form.width * form.depth))
    of = partial(each, rows[:, first:], rows[:, :first], graphs)
    return torch.cat([of(some) for some in torch.split(spins, at_once, 1)], 1).transpose(1, 2).contiguous()
