"""The runners-up around good states. Annealing finds local optima, which few of the k best are."""

import heapq
from collections.abc import Callable

import numpy as np

from metavmc.engine.kernels.arrays import Indices, Reals, Spins
from metavmc.engine.problems.model import SpinModel


def best_nearby(
    model: SpinModel, seeds: list[Spins], count: int, should_stop: Callable[[], bool]
) -> list[Spins]:
    """The `count` lowest states that single flips lead to from the seeds, mirror images left out."""
    found: list[Spins] = []
    seen: set[bytes] = set()
    queue = [(energy, -1, k, 0) for k, energy in enumerate(model.energies(np.stack(seeds)).tolist())]
    heapq.heapify(queue)
    # For each state found: its energy, and its cheapest flips in order, with their costs.
    flips: list[tuple[float, Indices, Reals]] = []
    while queue and len(found) < count and not should_stop():
        energy, parent, rank, site = heapq.heappop(queue)
        if parent < 0:
            spins = seeds[rank]
        else:
            spins = found[parent].copy()
            spins[site] *= -1
            base, sites, costs = flips[parent]
            if rank + 1 < len(sites):
                heapq.heappush(queue, (base + costs[rank + 1], parent, rank + 1, sites[rank + 1]))
        key = (spins if model.has_fields else spins[1:] * spins[1]).tobytes()
        if key not in seen:
            seen.add(key)
            costs = -2 * spins * (model.symmetric @ spins)
            sites = 1 + costs[1:].argsort(kind="stable")[:count].astype(np.int32)
            heapq.heappush(queue, (energy + costs[sites[0]], len(found), 0, sites[0]))
            flips.append((energy, sites, costs[sites]))
            found.append(spins)
    return found
