"""Graphs given as nodes, then edges with attributes. Node-link JSON is just that."""

import re
from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Indices, Reading, check_size, quote, refuse_first
from metavmc.formats.packing import damage_as_error

_RUN = 2**16
_WEIGHT_NAMES = ("weight", "value")


def from_edges(
    nodes: Sequence[Hashable],
    sources: Sequence[Hashable],
    targets: Sequence[Hashable],
    weights: Sequence[Any],
    lines: Sequence[int] | None = None,
) -> Entries:
    def place(edge: int) -> str:
        pair = f"the edge ({quote(sources[edge])}, {quote(targets[edge])})"
        return pair if lines is None else f"line {lines[edge]}: {pair}"

    check_size(len(nodes), len(weights))
    positions = {node: position for position, node in enumerate(nodes)}
    if len(positions) < len(nodes):
        twice = next(node for position, node in enumerate(nodes) if positions[node] != position)
        raise InvalidInputError(f"the node {quote(twice)} is listed twice")
    first, second = (
        np.fromiter(map(positions.get, ends, repeat(-1)), np.int64) for ends in (sources, targets)
    )
    refuse_first((first < 0) | (second < 0), lambda k: f"{place(k)} ends at a node that is not listed")
    values: list[float] = []
    try:
        values.extend(map(float, weights))
    except (TypeError, ValueError, OverflowError):
        edge = len(values)
        raise InvalidInputError(
            f"{place(edge)} has the weight {quote(weights[edge])}, not a number"
        ) from None
    return Entries(
        len(nodes), first, second, np.array(values), nodes, None if lines is None else np.array(lines)
    )


class Runs:
    """Most of a large document is nodes and edges of one shape. A run of them is taken at once."""

    def __init__(self, pattern: str) -> None:
        self._one = re.compile(pattern, re.ASCII)
        # Whatever follows the run is passed over in one step, as a match without groups.
        self._run = re.compile(f"({pattern})|(?s:.+)", re.ASCII)

    def take(self, text: str, start: int) -> tuple[int, Indices, list[list[Any]]] | None:
        """The run's end, the line breaks before each item and before the end, and each group or None."""
        if not self._one.match(text, start, start + _RUN):
            return None
        # One flat list, in which each match is its groups after an empty gap, costs less than tuples.
        found, step = self._run.split(text[start : start + _RUN]), self._run.groups + 1
        end = len(found) - 1 - step * (found[-step] is None)
        items, *columns = (found[group:end:step] for group in range(1, step))
        breaks = np.cumsum([0, *map(str.count, items, repeat("\n"))])
        return start + sum(map(len, items)), breaks, columns


def weight_name(attributes: set[str], reading: Reading) -> str | None:
    name = next(
        (name for wanted in _WEIGHT_NAMES for name in sorted(attributes) if name.lower() == wanted), None
    )
    if name:
        reading.notes.append(f"The weights are the edge attribute {quote(name)}, and 1 where it is missing.")
    elif others := sorted(attributes - {"source", "target", "id", "key"}):
        reading.notes.append(f"Every weight is 1: no edge attribute is called weight, only {quote(others)}.")
    return name


def read_node_link(document: Any, reading: Reading) -> Entries:
    with damage_as_error("node-link JSON"):
        if "nodes" not in document or ("links" in document) == ("edges" in document):
            raise InvalidInputError("node-link JSON needs 'nodes', and one of 'links' and 'edges'")
        edges = document.get("links", document.get("edges"))
        nodes = [node.get("id", position) for position, node in enumerate(document["nodes"])]
        ends = [nodes, [edge["source"] for edge in edges], [edge["target"] for edge in edges]]
        if any(isinstance(node, list) for node in nodes):
            ends = [list(map(as_hashable, column)) for column in ends]
        name = weight_name(set().union(*edges), reading)
        weights = [edge.get(name, 1) for edge in edges]
        entries = from_edges(ends[0], ends[1], ends[2], weights)
        names = [node.get("name") for node in document["nodes"] if "id" not in node]  # D3's way.
        if len({name for name in names if isinstance(name, str)}) == len(nodes):
            entries.names = names
        if document.get("multigraph") is True and not document.get("directed"):
            add_parallel_edges(entries, reading)
    return entries


def as_hashable(name: Any) -> Hashable:
    """JSON holds a tuple as a list."""
    return tuple(map(as_hashable, name)) if isinstance(name, list) else name


def add_parallel_edges(entries: Entries, reading: Reading) -> None:
    entries.repeats = "add"
    reading.notes.append("The graph is declared a multigraph, so parallel edges add up.")
