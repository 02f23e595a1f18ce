"""Random graphs to colour, with or without a quietly planted colouring."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp, softmax

from metavmc.engine.problems.generators import Indices, draw_size
from metavmc.spec.ensembles import PlantedColoring, RandomColoring
from metavmc.spec.problems import Coloring
from metavmc.spec.terms import Terms

_BATCH = 256


def _choose_pairs(firsts: Indices, ends: Indices, count: int, rng: Generator) -> tuple[Indices, Indices]:
    """`count` distinct pairs (i, j), uniformly from those with `firsts[i] <= j < ends[i]`."""
    totals = np.cumsum(ends - firsts)
    ranks = np.sort(rng.choice(int(totals[-1]), count, replace=False, shuffle=False))
    rows = np.searchsorted(totals, ranks, side="right")
    return rows.astype(np.int64), (ends[rows] - (totals[rows] - ranks)).astype(np.int64)


def random_coloring(ensemble: RandomColoring, rng: Generator) -> Coloring:
    n = draw_size(ensemble.n, rng)
    pairs = _choose_pairs(np.arange(1, n + 1), np.full(n, n), round(ensemble.c * n / 2), rng)
    return Coloring(n=n, colors=ensemble.colors, edges=Terms.of(*pairs))


def _conflict_weights(same: int, n: int, edges: int, beta: float) -> tuple[Indices, NDArray[np.float64]]:
    """The possible numbers of conflicts among `same` same-colour pairs, and the log weight of each."""
    other = n * (n - 1) // 2 - same
    counts = np.arange(max(0, edges - other), min(same, edges) + 1)
    ways = gammaln(same + 1) - gammaln(counts + 1) - gammaln(same - counts + 1)
    ways += gammaln(other + 1) - gammaln(edges - counts + 1) - gammaln(other - edges + counts + 1)
    return counts, ways - beta * counts


@lru_cache(maxsize=4096)
def _log_weight(same: int, n: int, edges: int, beta: float) -> float:
    return float(logsumexp(_conflict_weights(same, n, edges, beta)[1]))


def _class_sizes(n: int, colors: int, edges: int, beta: float, rng: Generator) -> Indices:
    """Exact class sizes: those of a uniform colouring, weighted by the mean Boltzmann factor of a graph.

    That factor is log-concave in the number of same-colour pairs, so it lies under its tangent at the most
    even classes. The tangent is a product over the classes, from which they are proposed one by one.
    """
    even, extra = divmod(n, colors)
    fewest = colors * even * (even - 1) // 2 + extra * even
    top = _log_weight(fewest, n, edges, beta)
    slope = min(0.0, _log_weight(fewest + 1, n, edges, beta) - top) if n > 1 else 0.0
    sizes = np.arange(n + 1)
    log_law = slope * sizes * (sizes - 1) / 2 - gammaln(sizes + 1)
    # Any factor per vertex is constant once the sizes add up to n. This one makes that likely.
    reach = 50 - slope * n
    factor = brentq(lambda x: softmax(log_law + x * sizes) @ sizes - n / colors, -reach, reach, xtol=1e-6)
    law = softmax(log_law + factor * sizes)
    while True:
        proposals = rng.choice(n + 1, (_BATCH, colors), p=law)
        for proposal in proposals[proposals.sum(1) == n]:
            same = int(proposal @ (proposal - 1)) // 2
            if -rng.exponential() < _log_weight(same, n, edges, beta) - top - slope * (same - fewest):
                return np.asarray(proposal, np.int64)


def planted_coloring(ensemble: PlantedColoring, rng: Generator) -> Coloring:
    """Draw a graph and a colouring together, with the weight `exp(-beta * conflicts)`."""
    n = draw_size(ensemble.n, rng)
    edges = round(ensemble.c * n / 2)
    sizes = _class_sizes(n, ensemble.colors, edges, ensemble.beta, rng)
    counts, weights = _conflict_weights(int(sizes @ (sizes - 1)) // 2, n, edges, ensemble.beta)
    conflicts = int(rng.choice(counts, p=softmax(weights)))
    # Vertices are sorted by colour until they are shuffled at the end.
    class_ends = np.repeat(np.cumsum(sizes), sizes)
    inside = _choose_pairs(np.arange(1, n + 1), class_ends, conflicts, rng)
    across = _choose_pairs(class_ends, np.full(n, n), edges - conflicts, rng)
    names, planted = rng.permutation(n), np.empty(n, np.int64)
    planted[names] = np.repeat(np.arange(ensemble.colors), sizes)
    rows, cols = names[np.concatenate([inside, across], axis=1)]
    return Coloring(n=n, colors=ensemble.colors, edges=Terms.of(rows, cols), planted=planted.tolist())
