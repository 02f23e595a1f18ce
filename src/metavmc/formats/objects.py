"""NetworkX graphs, NumPy and SciPy matrices, dimod models and Qiskit operators as problems."""

import sys
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import ProblemType, Reading, as_asked, with_source
from metavmc.formats.files import read_file
from metavmc.formats.graphs import from_graph
from metavmc.formats.matrices import from_dense, from_sparse
from metavmc.formats.models import from_bqm
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM, Problem, Sense, Source

Body = TypeVar("Body")

_MAX_DEPTH = 32


def to_problem(
    thing: object,
    *,
    type: ProblemType | None = None,
    sense: Sense | None = None,
    colors: int | None = None,
    weight: str | None = "weight",
    encoding: str | None = None,
) -> Problem:
    """A graph, a matrix or a binary quadratic model as a problem, under its own labels.

    A graph or a matrix is Max-Cut unless `type` or `colors` says otherwise. `weight` names a graph's edge
    attribute, which is 1 where it is missing. A problem, typed or as a dict, passes through. A `Path` is
    read as a file, in the `encoding` given.
    """
    if isinstance(thing, PathLike) and weight == "weight":
        return read_file(thing, type=type, sense=sense, colors=colors, encoding=encoding)
    reading = Reading(sense=sense, type=type, colors=colors, encoding=encoding)
    if isinstance(thing, Problem | dict):
        return as_asked(parse(PROBLEM, thing), reading)
    match library := _library(thing):
        case "qiskit":
            return as_asked(_from_qiskit(thing), reading)
        case "numpy":
            entries = from_dense(np.asarray(np.ma.filled(thing, 0)), reading)  # type: ignore[call-overload]
        case "scipy":
            entries = from_sparse(thing, reading)
        case "networkx":
            entries = from_graph(thing, reading, weight)
        case "dimod":
            entries = from_bqm(thing)
        case _:
            raise InvalidInputError(
                f"a {thing.__class__.__name__} is no problem: give a NetworkX graph, a NumPy or SciPy "
                "matrix, a dimod BinaryQuadraticModel, or a Qiskit SparsePauliOp"
            )
    return with_source(entries, reading, library)


def coerce_problems(body: Body, _depth: int = 0) -> Body:
    """A request with such objects replaced by problems, wherever it expects one. It is not changed itself."""
    if not isinstance(body, dict) or _depth > _MAX_DEPTH:
        return body

    def coerce(value: object) -> object:
        return to_problem(value) if _library(value) else coerce_problems(value, _depth + 1)

    coerced: Any = dict(body)
    for field in body.keys() & {"problem", "base", "ensemble"}:
        coerced[field] = coerce(body[field])
    problems = body.get("problems")
    if isinstance(problems, list | tuple) or (isinstance(problems, np.ndarray) and problems.ndim == 3):
        coerced["problems"] = list(map(coerce, problems))
    elif _library(problems):  # Left alone, a graph would be read as a list of its nodes.
        coerced["problems"] = [to_problem(problems)]
    result: Body = coerced
    return result


def _library(thing: object) -> str | None:
    """Whoever holds such an object has imported its library, so nothing is imported here."""
    if isinstance(thing, np.ndarray):
        return "numpy"
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(thing):
        return "scipy"
    for library, name in (("networkx", "Graph"), ("dimod", "BinaryQuadraticModel")):
        if library in sys.modules and isinstance(thing, getattr(sys.modules[library], name)):
            return library
    return "qiskit" if hasattr(thing, "to_sparse_list") and hasattr(thing, "num_qubits") else None


def _from_qiskit(operator: Any) -> Problem:
    """A SparsePauliOp. Its sparse list names each letter's qubit, so the order of a label cannot mislead."""
    terms = operator.to_sparse_list()
    source = Source(format="qiskit", lines=len(terms))
    return parse(PROBLEM, {"type": "pauli", "n": operator.num_qubits, "terms": terms, "source": source})
