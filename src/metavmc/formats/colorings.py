"""A graph as a colouring problem."""

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM, Coloring, MaxCut, Problem
from metavmc.spec.terms import Terms


def as_coloring(problem: Problem, colors: int | None, notes: list[str]) -> Problem:
    """Without `colors`, the problem itself. `notes` are those on how the graph was read, objective first."""
    if colors is None or (isinstance(problem, Coloring) and problem.colors == colors):
        return problem
    if not isinstance(problem, MaxCut | Coloring):
        raise InvalidInputError(
            f"colors needs a graph, but this input holds a problem of type {problem.type}"
        )
    edges = problem.edges
    notes[:1] = [f"Colouring: minimise the edges with one of {colors} colours at both ends."]
    if isinstance(problem, MaxCut) and np.any(edges.values != 1):
        notes.append("The weights were left out: each edge counts once.")
        edges = Terms.of(edges.rows, edges.cols)
    return parse(
        PROBLEM,
        {"type": "coloring", "n": problem.n, "labels": problem.labels, "edges": edges, "colors": colors},
    )
