"""Partition crossover (Tinos, Whitley and Chicano, FOGA 2015) on a symmetric CSR matrix."""

from metavmc.engine.kernels.arrays import Indices, Reals, Spins
from metavmc.engine.kernels.simd import item, kernel


@kernel
def fuse(
    starts: Indices,
    neighbours: Indices,
    weights: Reals,
    spins: Spins,
    donors: Spins,
    marks: Spins,
    queue: Indices,
) -> float:
    """Where a donor differs from `spins`, take over each connected region that does not raise the energy.

    Gives the change in energy. `donors` is shaped (donor, spin); `marks` and `queue` are scratch.
    """
    order, total = len(spins), 0.0
    for donor in range(len(donors)):
        differing = 0
        for site in range(order):
            marks[site] = donors[donor, site] != spins[site]
            differing += marks[site]
        if starts[1] == 0 and 2 * differing > order:  # Without fields, the mirror image is as good.
            for site in range(1, order):
                marks[site] ^= 1
        for root in range(1, order):
            if marks[root] != 1:
                continue
            marks[root], queue[0], visited, count, boundary = 2, root, 0, 1, 0.0
            while visited < count:
                site, field = item(queue, visited), 0.0
                visited += 1
                for edge in range(item(starts, site), item(starts, site + 1)):
                    other = item(neighbours, edge)
                    mark = item(marks, other)
                    field += item(weights, edge) * (item(spins, other) * (mark == 0))
                    if mark == 1:
                        marks[other], queue[count] = 2, other
                        count += 1
                boundary += field * item(spins, site)
            if boundary >= 0:
                total -= 2 * boundary
                for place in range(count):
                    spins[item(queue, place)] *= -1
    return total
