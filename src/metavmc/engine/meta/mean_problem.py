"""The problem at the centre of a list of related ones."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse

from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising, Label
from metavmc.spec.terms import Terms


def mean_problem(models: Iterable[SpinModel]) -> Ising:
    """The mean of the normalised couplings, by label. Terms that most members lack are left out."""
    places: dict[str, int] = {}
    labels: list[Label] = []
    members = []
    for model in models:
        for label in (own := model.problem.labels or range(model.n)):
            if str(label) not in places:
                labels.append(label)
                places[str(label)] = len(labels)
        sites = np.array([0, *(places[str(label)] for label in own)], np.int32)
        ends = sites[model.rows], sites[model.cols]
        members.append((model.couplings, np.minimum(*ends), np.maximum(*ends)))
    shape = (len(labels) + 1,) * 2
    total = counts = scipy.sparse.csr_array(shape)
    for values, rows, cols in members:
        matrix = scipy.sparse.csr_array((values, (rows, cols)), shape)
        total, counts = total + matrix, counts + abs(matrix.sign())
    mean = scipy.sparse.csr_array(total.multiply(counts >= len(members) / 2) / len(members))
    pairs = mean[1:, 1:].tocoo()
    return Ising(
        n=len(labels),
        labels=None if labels == list(range(len(labels))) else labels,
        couplings=Terms.of(pairs.row, pairs.col, pairs.data),
        fields=mean[:1, 1:].toarray()[0].tolist(),
    )
