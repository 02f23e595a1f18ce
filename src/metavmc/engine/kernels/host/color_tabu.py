"""Searching for a colouring with few conflicts. Graphs are CSR arrays, in which site 0 has no edge."""

from typing import Any

import numpy as np

from metavmc.engine.kernels.arrays import Indices
from metavmc.engine.kernels.simd import inlined, item, kernel
from metavmc.engine.kernels.simd_math import substream


@kernel
def fill_greedily(
    starts: Indices, neighbours: Indices, sites: Indices, colors: Indices, seen: Indices
) -> None:
    """Give each of `sites` in turn its least conflicted colour. `colors` comes as -1, and `seen` as 0."""
    for site in sites:
        for edge in range(starts[site], starts[site + 1]):
            seen[colors[neighbours[edge]]] += 1  # The last entry counts those without a colour.
        chosen = 0
        for color in range(len(seen) - 1):
            chosen = color if seen[color] < seen[chosen] else chosen
            if seen[chosen] == 0:
                break
        for edge in range(starts[site], starts[site + 1]):
            seen[colors[neighbours[edge]]] = 0
        colors[site] = chosen


@inlined
def _file(site: Any, in_conflict: bool, listed: Indices, places: Indices, count: int) -> int:
    """Keep the first `count` of `listed` equal to the sites in conflict. Gives the new count."""
    place = item(places, site)
    if in_conflict and place < 0:
        listed[count], places[site] = site, count
        return count + 1
    if place >= 0 and not in_conflict:
        last = item(listed, count - 1)
        listed[place], places[last] = last, place
        places[site] = -1
        return count - 1
    return count


@kernel
def tabu_search(
    starts: Indices,
    neighbours: Indices,
    colors: Indices,
    best: Indices,
    seen: Indices,
    banned_until: Indices,
    listed: Indices,
    places: Indices,
    key: int,
    work: int,
) -> None:
    """TabuCol (Hertz and de Werra): make the best move of a site in conflict, and forbid undoing it a while.

    It walks `colors` on until `work` is spent, and leaves the best state in `best`. `seen` and
    `banned_until` (site, colour) come as 0, and `places` as -1.
    """
    palette = seen.shape[1]
    count = conflicts = step = 0
    for site in range(1, len(colors)):
        for edge in range(starts[site], starts[site + 1]):
            seen[site, colors[neighbours[edge]]] += 1
        conflicts += seen[site, colors[site]]
        count = _file(site, seen[site, colors[site]] > 0, listed, places, count)
    fewest = conflicts = conflicts // 2
    at_best = True
    while work > 0 and conflicts:
        step += 1
        bits = substream(key, step)
        mover = target = 0
        lowest = 2**62
        for place in range(count):
            site = item(listed, place)
            own = item(colors, site)
            now = item(seen, site * palette + own)
            for color in range(palette):
                entry = site * palette + color
                change = item(seen, entry) - now
                # The low bits break ties at random.
                rank = (change << 16) | (((bits ^ entry) * -0x61C8864680B583EB >> 48) & 0xFFFF)
                if (
                    rank < lowest
                    and color != own
                    and (item(banned_until, entry) < step or conflicts + change < fewest)
                ):
                    mover, target, lowest = site, color, rank
        work -= count * palette + 40
        if not mover:
            continue
        if at_best and lowest >> 16 > 0:
            at_best = False
            for site in range(len(colors)):
                best[site] = colors[site]
            work -= len(colors) // 8
        left, colors[mover] = colors[mover], target
        conflicts += lowest >> 16
        if conflicts < fewest:
            fewest, at_best = conflicts, True
        for edge in range(starts[mover], starts[mover + 1]):
            other = np.uint32(item(neighbours, edge))
            seen[other, np.uint32(left)] -= 1
            seen[other, np.uint32(target)] += 1
            held = item(colors, other)
            if (held == left) | (held == target):
                count = _file(other, seen[other, held] > 0, listed, places, count)
        count = _file(mover, seen[mover, target] > 0, listed, places, count)
        work -= 2 * (starts[mover + 1] - starts[mover])
        # The tenure of Galinier and Hao.
        banned_until[mover, left] = step + (bits & 0xFFFF) % 10 + 6 * count // 10
    if at_best:
        for site in range(len(colors)):
            best[site] = colors[site]
