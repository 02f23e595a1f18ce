"""Moves of several spins at once: a kick, and the steepest descent that repairs it."""

import math

import numpy as np

from metavmc.engine.kernels.arrays import Indices, Reals, Spins
from metavmc.engine.kernels.simd import inlined, item, kernel
from metavmc.engine.kernels.simd_math import substream

LONGEST = 24
"""The most flips in a move."""


@inlined
def _flip(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    spins: Spins,
    costs: Reals,
    site: int,
    listed: Indices,
    count: int,
) -> int:
    """Lists the spins whose flips begin to pay after the first `count`, and gives the new count."""
    spins[site], costs[site] = -item(spins, site), -item(costs, site)
    pull = -4.0 * item(spins, site)
    for edge in range(item(starts, site), item(starts, site + 1)):
        other = np.uint32(item(neighbours, edge))
        before = costs[other]
        after = costs[other] = before + pull * item(weights, edge) * spins[other]
        listed[np.uint32(count)] = other
        count += (after < 0) & (before >= 0)
    return count


@kernel
def kick(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    spins: Spins,
    costs: Reals,
    temperatures: Reals,
    key: int,
    rises: Reals,
    trail: Indices,
    listed: Indices,
    lowest: Spins,
) -> None:
    """Offer a move at each temperature: flip one spin or two, hold them, and let the others descend.

    `costs` are those of each flip, and stay so. `rises` gets each move's change in energy. `lowest` comes
    as a copy of `spins`, and gets the best state. `trail` and `listed` are scratch for `LONGEST` spins, and
    for three times all.
    """
    energy = least = 0.0
    for step in range(len(temperatures)):
        bits = substream(key, 2 * step)
        site = first = second = 1 + ((bits & 0x7FFFFFFF) * (len(spins) - 1) >> 31)
        begin, degree = item(starts, first), item(starts, first + 1) - item(starts, first)
        if bits < 0 and degree:
            second = item(neighbours, begin + ((bits >> 31 & 0x7FFFFFFF) * degree >> 31)) or first
        rise, length, count = 0.0, 0, 0
        while site and length < LONGEST:
            rise, trail[length], length = rise + item(costs, site), site, length + 1
            count = _flip(starts, neighbours, weights, spins, costs, site, listed, count)
            site, steepest, kept = 0, 0.0, 0
            for place in range(count):
                other = item(listed, place)
                cost = item(costs, other) if (other != 0) & (other != first) & (other != second) else 0.0
                listed[np.uint32(kept)] = other
                kept += cost < 0
                site, steepest = (other, cost) if cost < steepest else (site, steepest)
            count = kept
            if length == 1 and second != first:
                site = second
        rises[step] = rise
        share = ((substream(key, 2 * step + 1) & 0xFFFFFF) + 1) * 2.0**-24
        if rise <= -item(temperatures, step) * math.log(share):
            energy += rise
            if energy < least:
                least = energy
                for site in range(len(spins)):
                    lowest[site] = spins[site]
        else:
            for place in range(length):
                _flip(starts, neighbours, weights, spins, costs, item(trail, place), listed, 0)
