"""The reference kernels for Pauli Hamiltonians, in plain torch, for any device.

Shapes are those of `rbm.reference`, with additions. `parts` is 1 for a real RBM and 2 for a complex one.

- `parameters` (task, N, parts * M): the real parts, then the imaginary ones.
- `rules` (task, 4): whether the chains may use each of MIRROR, FLIP, EXCHANGE and PAIR.
- `partners` (task, N, PARTNERS): sites that are offered to each site for a move of two spins.
- `entries` (entry, 6) and `amplitudes` (entry, 2): see `problems.pauli.operators`.
  `starts` splits them by task.
- `features` (task, parts * M, parts * C): a complex sample is two real ones, which give the real and the
  imaginary part of `grad log psi`. Real formulas then serve both kinds of network.
- `connected` (task, C): the sum of `|psi(s') / psi(s)|^2` over the operators' distinct moves from s to s'.
  A move that does not apply to s counts 1.

The functions that take `log_psi` serve any wavefunction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from metavmc.engine.kernels.streams import random_bits, substream

if TYPE_CHECKING:
    from metavmc.engine.kernels.backends import Counter

MIRROR, FLIP, EXCHANGE, PAIR = range(4)
"""Flip all spins; one; two that differ; two that agree."""
PARTNERS = 8

LogPsi = Callable[[Tensor], Tensor]
"""From one task's spins (N, C) to the real or complex logarithm of their amplitudes."""


def joined(tensor: Tensor, parts: int, axis: int) -> Tensor:
    """Real and imaginary parts that lie side by side, as complex numbers."""
    return torch.complex(*tensor.chunk(2, axis)) if parts == 2 else tensor


def side_by_side(tensor: Tensor, axis: int) -> Tensor:
    return torch.cat([tensor.real, tensor.imag], axis) if tensor.is_complex() else tensor


def embedded(columns: Tensor) -> Tensor:
    """Real or complex (task, M, C) in the layout of `features`."""
    if not columns.is_complex():
        return columns
    return torch.cat([side_by_side(columns, 2), side_by_side(1j * columns, 2)], 1)


def rbm_log_psi(matrix: Tensor, spins: Tensor) -> Tensor:
    inputs = matrix.mT @ spins.to(matrix.dtype)
    hidden = torch.where(inputs[1:].real < 0, -inputs[1:], inputs[1:])
    return inputs[0] + (hidden + torch.log1p(torch.exp(-2 * hidden))).sum(0)


def _flipped(spins: Tensor, *sites: int) -> Tensor:
    flipped = spins.clone()
    flipped[[site for site in sites if site]] *= -1
    return flipped


def _uniform(key: Tensor, counters: Tensor) -> Tensor:
    numbers: Tensor = ((random_bits(key, counters) >> 9) + 0.5) * 2.0**-23
    return numbers


def sweep_with(
    log_psi: LogPsi, sites: int, rules: Tensor, partners: Tensor, spins: Tensor, key: Tensor
) -> None:
    """One heat-bath sweep of one task: the mirror image, then each site alone and with two partners."""
    chains, allowed = spins.shape[1], rules.tolist()
    lanes, current = torch.arange(chains, device=spins.device), log_psi(spins).real

    def offer(move: int, flipped: list[int], applies: Tensor | bool) -> None:
        proposal = _flipped(spins, *flipped)
        proposed = log_psi(proposal).real
        uniform = _uniform(key, move * chains + lanes)
        accepted = (uniform < torch.sigmoid(2 * (proposed - current))) & applies
        spins.copy_(torch.where(accepted, proposal, spins))
        current.copy_(torch.where(accepted, proposed, current))

    if allowed[MIRROR]:
        offer(0, list(range(1, sites)), True)
    for site in range(1, sites):
        if allowed[FLIP]:
            offer(3 * site, [site], True)
        for turn in (1, 2) if allowed[EXCHANGE] else ():
            bits = int(random_bits(~key, 3 * site + turn))
            partner = (
                int(partners[site, (bits >> 2) % PARTNERS]) if bits & 3 else 1 + (bits >> 2) % (sites - 1)
            )
            relation = 1 if turn == 2 and allowed[PAIR] else -1
            if partner != site:
                offer(3 * site + turn, [site, partner], spins[site] * spins[partner] == relation)


def _moves(entries: Tensor, amplitudes: Tensor) -> Iterator[tuple[tuple[int, ...], list[list[Any]]]]:
    """Each move's `(first, second, relation)`, and its rows `(number, one, other, slot, x, y)`."""
    rows = enumerate(zip(entries.tolist(), amplitudes.tolist(), strict=True))
    for move, own in groupby(rows, lambda row: tuple(row[1][0][:3])):
        yield move, [[number, *entry[3:], *amplitude] for number, (entry, amplitude) in own]


def evolve_with(
    log_psi: LogPsi, entries: Tensor, amplitudes: Tensor, spins: Tensor, key: Tensor, duration: float
) -> None:
    """One step of one task's chains in imaginary time, for a Hamiltonian without signs.

    A chain jumps from s to s' at the rate `-<s|H|s'> r`, where `r = |psi(s') / psi(s)|`. Each move in turn
    gets the whole duration, with jumps there and back. So the chains keep sampling `|psi|^2` exactly.
    """
    chains = spins.shape[1]
    lanes, current = torch.arange(chains, device=spins.device), log_psi(spins).real
    for (first, second, relation), rows in _moves(entries, amplitudes):
        if not first:
            continue
        element = sum(x * spins[one] * spins[other] for _, one, other, _, x, _ in rows)
        proposal = _flipped(spins, first, second)
        proposed = log_psi(proposal).real
        relaxed = 1 - torch.exp(duration * element * 2 * torch.cosh(proposed - current))
        moved = _uniform(key, rows[-1][0] * chains + lanes) < relaxed * torch.sigmoid(
            2 * (proposed - current)
        )
        moved &= (spins[first] * spins[second] == relation) | (relation == 0)
        spins.copy_(torch.where(moved, proposal, spins))
        current = torch.where(moved, proposed, current)


def _task_values(
    log_psi: LogPsi, entries: Tensor, amplitudes: Tensor, slots: int, spins: Tensor
) -> tuple[Tensor, Tensor]:
    """`<s|A|psi> / <s|psi>` (slot, C) of one task's operators, real if psi is; and `connected`."""
    current = log_psi(spins)
    values, connected = current.new_zeros(slots, len(current)), torch.zeros_like(current.real)
    for (first, second, relation), rows in _moves(entries, amplitudes):
        applies = (spins[first] * spins[second] == relation) | (relation == 0)
        ratio = torch.ones_like(current)
        if first:
            ratio = torch.exp(log_psi(_flipped(spins, first, second)) - current)
            connected += torch.where(applies, ratio.abs().square(), 1)
        for _, one, other, slot, x, y in rows:
            element = (x + 1j * y * spins[first] if current.is_complex() else x) * spins[one] * spins[other]
            values[slot] += torch.where(applies, element * ratio, 0)
    return values, connected


def local_values(
    log_psis: Sequence[LogPsi], starts: Tensor, entries: Tensor, amplitudes: Tensor, slots: int, spins: Tensor
) -> tuple[Tensor, Tensor]:
    """The operators' local values (task, slot, parts * C), and `connected`."""
    found = [
        _task_values(log_psi, entries[first:end], amplitudes[first:end], slots, states)
        for log_psi, (first, end), states in zip(log_psis, pairwise(starts.tolist()), spins, strict=True)
    ]
    values, connected = (torch.stack(each) for each in zip(*found, strict=True))
    return side_by_side(values, 2).to(spins.dtype), connected.to(spins.dtype)


def sweep(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    rules: Tensor,
    partners: Tensor,
    spins: Tensor,
    keys: Tensor,
    first: Counter,
    count: int,
) -> None:
    """Advance `spins` in place by the sweeps `first` to `first + count`."""
    for task, matrix in enumerate(joined(parameters.double(), parts, 2)):
        for index in range(count):
            log_psi, key = partial(rbm_log_psi, matrix), substream(keys[task], first + index)
            sweep_with(log_psi, int(sizes[task, 0]), rules[task], partners[task], spins[task], key)


def measure(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    starts: Tensor,
    entries: Tensor,
    amplitudes: Tensor,
    slots: int,
    spins: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The features, the operators' local values (task, slot, parts * C), and `connected`."""
    matrices = joined(parameters.double(), parts, 2)
    tanh = (matrices.mT @ spins.to(matrices.dtype)).tanh()
    tanh[:, 0] = 1
    log_psis = [partial(rbm_log_psi, matrix) for matrix in matrices]
    return embedded(tanh).to(spins.dtype), *local_values(log_psis, starts, entries, amplitudes, slots, spins)


def evolve(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    starts: Tensor,
    entries: Tensor,
    amplitudes: Tensor,
    spins: Tensor,
    keys: Tensor,
    index: int,
    duration: float,
) -> None:
    """Advance `spins` in place by `evolve_with`, with the random numbers of the sweep `index`."""
    for task, (first, end) in enumerate(pairwise(starts.tolist())):
        log_psi = partial(rbm_log_psi, joined(parameters[task].double(), parts, 1))
        key = substream(keys[task], index)
        evolve_with(log_psi, entries[first:end], amplitudes[first:end], spins[task], key, duration)
