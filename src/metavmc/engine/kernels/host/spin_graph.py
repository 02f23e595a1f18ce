"""Linear-time loops over a graph of couplings, held as a symmetric CSR matrix in float64.

Callers bring the output arrays, since allocating in a kernel would double the time to compile it.
"""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Indices, Reals, Spins
from metavmc.engine.kernels.simd import item, kernel

ROUNDING = 1e-14
"""A sum this much smaller than its terms counts as zero."""
_STRONG = 0.1
"""A coupling below this share of its spin's largest binds no block."""


def assemble(order: int, rows: Indices, cols: Indices, values: Reals) -> tuple[Indices, Indices, Reals]:
    """The matrix of a list of edges."""
    matrix = np.zeros(order + 1, np.int32), np.empty(2 * len(rows), np.int32), np.empty(2 * len(rows))
    _fill(rows, cols, values, *matrix)
    return matrix


@kernel
def _fill(
    rows: Indices,
    cols: Indices,
    values: Reals,
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
) -> None:
    for edge in range(len(rows)):
        starts[np.uint32(rows[edge])] += 1
        starts[np.uint32(cols[edge])] += 1
    for site in range(len(starts) - 1):
        starts[site + 1] += starts[site]
    for edge in range(len(rows) - 1, -1, -1):
        row, col, value = item(rows, edge), item(cols, edge), item(values, edge)
        for site, other in ((row, col), (col, row)):
            place = np.uint32(item(starts, site) - 1)
            starts[np.uint32(site)], neighbours[place], weights[place] = place, other, value


@kernel
def merge(starts: Indices, neighbours: Indices, weights: Reals, slots: Indices) -> None:
    """Add up repeated entries, and drop zeros. `slots` comes as -1."""
    order, filled = len(slots), 0
    for site in range(order):
        begin = merged = filled
        for edge in range(starts[site], starts[site + 1]):
            other, weight = neighbours[edge], weights[edge]
            if slots[other] < 0:
                slots[other], neighbours[merged], weights[merged] = merged, other, weight
                merged += 1
            else:
                total = weights[slots[other]] + weight
                weights[slots[other]] = total if abs(total) > ROUNDING * abs(weight) else 0.0
        for edge in range(begin, merged):
            slots[neighbours[edge]] = -1
            neighbours[filled], weights[filled] = neighbours[edge], weights[edge]
            filled += weights[edge] != 0
        starts[site] = begin
    starts[order] = filled


@kernel
def colour(
    starts: Indices, neighbours: Indices, weights: Reals, colours: Indices, taken: Indices
) -> tuple[float, float, int]:
    """Colour the spins after 0 greedily, from 1 up. Both arrays come zeroed.

    Gives the smallest coupling, and the largest 1-norm and count of one spin's couplings.
    """
    smallest, widest, degree = np.inf, 0.0, 0
    for site in range(1, len(colours)):
        total, count = 0.0, starts[site + 1] - starts[site]
        for edge in range(starts[site], starts[site + 1]):
            taken[item(colours, item(neighbours, edge))] = site
            size = abs(item(weights, edge))
            total += size
            smallest = size if size < smallest else smallest
        widest = total if total > widest else widest
        degree = count if count > degree else degree
        colours[site] = 1
        while taken[colours[site]] == site:
            colours[site] += 1
    return smallest, widest, degree


@kernel
def gather_rows(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    sites: Indices,
    new_starts: Indices,
    new_neighbours: Indices,
    new_weights: Reals,
) -> int:
    """Copy the rows `sites`, each padded to an even length, into zeroed arrays; give the length used."""
    filled = 0
    for row in range(len(sites)):
        for edge in range(starts[sites[row]], starts[sites[row] + 1]):
            new_neighbours[filled], new_weights[filled] = item(neighbours, edge), item(weights, edge)
            filled += 1
        filled += filled & 1
        new_starts[row + 1] = filled
    return filled


@kernel
def descend(starts: Indices, neighbours: Indices, weights: Reals, spins: Spins, costs: Reals) -> float:
    """Flip spins after 0 until no flip helps. Gives the energy, and in `costs` what each flip would add."""
    moved = True
    while moved:
        # Updates drift, so they only say which costs to compute afresh, and a full pass has the last word.
        for site in range(len(spins)):
            costs[site] = -1.0
        energy, moved, moving = 0.0, False, True
        while moving:
            moving = False
            for site in range(len(spins)):
                if costs[site] >= 0:
                    continue
                field, size = 0.0, 0.0
                for edge in range(starts[site], starts[site + 1]):
                    field += item(weights, edge) * item(spins, item(neighbours, edge))
                    size += abs(item(weights, edge))
                cost = -2 * field * spins[site] if abs(field) > ROUNDING * size else 0.0
                energy, costs[site] = energy - cost / 4, abs(cost)
                if cost < 0 and site:
                    spins[site], moved, moving = -spins[site], True, True
                    change = -4.0 * spins[site]
                    for edge in range(starts[site], starts[site + 1]):
                        other = item(neighbours, edge)
                        costs[other] += change * item(weights, edge) * item(spins, other)
    costs[0] = 0.0
    return energy


@kernel
def eliminate(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    labels: Indices,
    rows: Indices,
    cols: Indices,
    values: Reals,
) -> tuple[int, int]:
    """Remove uncoupled spins whose best response to their neighbours leaves only pair terms.

    That holds where one coupling outweighs the rest together, and for three couplings (star to
    triangle). `labels` comes zeroed, and gets each spin's new number or -1. Lists the edges that remain,
    and gives the numbers of spins and edges.
    """
    count, kept = 0, 1
    for site in range(1, len(labels)):
        begin, end = starts[site], starts[site + 1]
        size, largest, leader = 0.0, 0.0, begin
        for edge in range(begin, end):
            size += abs(weights[edge])
            if abs(weights[edge]) > largest:
                largest, leader = abs(weights[edge]), edge
        if labels[site] or (2 * largest < size and end - begin > 3):
            labels[site], kept = kept, kept + 1
            continue
        labels[site] = -1
        for edge in range(begin, end):
            if neighbours[edge] > site:
                labels[neighbours[edge]] = 1
            if 2 * largest < size:
                other = edge + 1 if edge + 1 < end else begin
                value = abs(weights[edge]) + abs(weights[other]) - size / 2
            else:
                other, value = leader, abs(weights[edge])
            if other != edge:
                rows[count], cols[count] = neighbours[edge], neighbours[other]
                values[count] = -value if (weights[edge] > 0) == (weights[other] > 0) else value
                count += 1
    for edge in range(count):
        rows[edge], cols[edge] = labels[rows[edge]], labels[cols[edge]]
    for site in range(len(labels)):
        for edge in range(starts[site], starts[site + 1]):
            if 0 <= labels[site] < labels[neighbours[edge]]:
                rows[count], cols[count], values[count] = (
                    labels[site],
                    labels[neighbours[edge]],
                    weights[edge],
                )
                count += 1
    return kept, count


@kernel
def restore(
    starts: Indices, neighbours: Indices, weights: Reals, labels: Indices, kept: Spins, spins: Spins
) -> None:
    """Undo `eliminate`: each removed spin turns against its local field."""
    for site in range(len(labels)):
        if labels[site] >= 0:
            spins[site] = kept[labels[site]]
        else:
            field = 0.0
            for edge in range(starts[site], starts[site + 1]):
                field += weights[edge] * kept[labels[neighbours[edge]]]
            spins[site] = -1 if field > 0 else 1


@kernel
def contract(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    marks: NDArray[np.int64],
    gauge: Spins,
    labels: Indices,
    queue: Indices,
    rows: Indices,
    cols: Indices,
    values: Reals,
) -> tuple[int, int]:
    """Join strongly coupled spins with equal `marks` into blocks. Spin i is `gauge[i]` times its block's.

    `labels` comes as -1, and gets each spin's block. Lists the edges between blocks, and gives the numbers
    of blocks and edges.
    """
    blocks, count = 0, 0
    for root in range(len(labels)):
        if labels[root] >= 0:
            continue
        labels[root], queue[0], waiting = blocks, root, 1
        while waiting:
            waiting -= 1
            site, strong = item(queue, waiting), 0.0
            for edge in range(starts[site], starts[site + 1]):
                size = _STRONG * abs(item(weights, edge))
                strong = size if size > strong else strong
            for edge in range(starts[site], starts[site + 1]):
                other = item(neighbours, edge)
                label = item(labels, other)
                if label < 0 and item(marks, other) == item(marks, site) and abs(weights[edge]) >= strong:
                    labels[other], queue[waiting] = blocks, other
                    waiting += 1
                elif 0 <= label < blocks:
                    rows[count], cols[count] = label, blocks
                    values[count] = item(weights, edge) * item(gauge, site) * item(gauge, other)
                    count += 1
        blocks += 1
    return blocks, count
