"""Graphs as nodes, then edges with attributes: NetworkX's, and node-link JSON."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading, add_parallel, check_size, quote, refuse_first
from metavmc.formats.names import find_weights, typed_names
from metavmc.formats.numbers import is_number
from metavmc.formats.packing import damage_as_error

Attributes = Mapping[Any, Any]
Edge = tuple[Hashable, Hashable, Attributes]

_NESTED = ("data", "attributes", "properties", "metadata")


def edge_weights(edges: Sequence[Attributes], reading: Reading, weight: str | None = "weight") -> list[Any]:
    """The weight of each edge, or 1 where it has none. Any `weight` but the default is taken literally."""
    names = sorted(set().union(*edges), key=str)
    if weight == "weight":
        found = find_weights(names, lambda k: any(is_number(str(e.get(names[k]))) for e in edges), reading)
        names = [names[k] for k in found]
    elif weight is None or weight in names or not edges:
        names = [weight]
    else:
        raise InvalidInputError(f"no edge has the attribute {quote(weight)}; they have {quote(names)}")
    weights = [1] * len(edges)
    for name in reversed(names):
        weights = [edge.get(name, otherwise) for edge, otherwise in zip(edges, weights, strict=True)]
    return weights


def from_edges(
    nodes: Sequence[Hashable], edges: Sequence[Edge], reading: Reading, weight: str | None = "weight"
) -> Entries:
    check_size(len(nodes), len(edges))
    positions = {node: position for position, node in enumerate(nodes)}
    if len(positions) < len(nodes):
        twice = next(node for position, node in enumerate(nodes) if positions[node] != position)
        raise InvalidInputError(f"the node {quote(twice)} is listed twice")
    first, second = (
        np.fromiter(map(positions.get, [edge[k] for edge in edges], repeat(-1)), np.int64) for k in (0, 1)
    )
    refuse_first((first < 0) | (second < 0), lambda k: f"an end of {quote(edges[k][:2])} is not listed")
    weights = edge_weights([edge[2] for edge in edges], reading, weight)
    reading.given = reading.given or weights
    values: list[float] = []
    try:
        values.extend(map(float, weights))
    except (TypeError, ValueError, OverflowError):
        edge, faulty = edges[len(values)][:2], weights[len(values)]
        raise InvalidInputError(
            f"the edge {quote(edge)} has the weight {quote(faulty)}, not a number"
        ) from None
    return Entries(len(nodes), first, second, np.array(values), nodes)


def as_multigraph(entries: Entries, reading: Reading, directed: bool) -> Entries:
    """Parallel edges add up. In a directed graph, the way back is still the same edge."""
    if directed:
        return add_parallel(entries, reading)
    reading.notes.append("The graph is a multigraph, so parallel edges add up.")
    return replace(entries, repeats="add")


def from_graph(graph: Any, reading: Reading, weight: str | None = "weight") -> Entries:
    entries = from_edges(list(graph), list(graph.edges(data=True)), reading, weight)
    return as_multigraph(entries, reading, graph.is_directed()) if graph.is_multigraph() else entries


def node_labels(by_id: Mapping[Any, object]) -> Sequence[Hashable]:
    """The nodes' labels if these tell them all apart, or else their ids."""
    labels = [str(label) for label in by_id.values() if label is not None]
    return typed_names(labels if len(set(labels)) == len(by_id) else list(map(str, by_id)))


@damage_as_error("node-link JSON")
def read_node_link(document: Any, reading: Reading) -> Entries:
    if "nodes" not in document or ("links" in document) == ("edges" in document):
        raise InvalidInputError("node-link JSON needs 'nodes', and one of 'links' and 'edges'")
    edges = []
    for link in document.get("links", document.get("edges")):
        # Some programs put an edge's attributes into an object of their own.
        nested: Any = next((link[name] for name in _NESTED if isinstance(link.get(name), dict)), {})
        source, target = ("from", "to") if "from" in link and "source" not in link else ("source", "target")
        edges.append((as_hashable(link.pop(source)), as_hashable(link.pop(target)), nested | link))
    nodes = [as_hashable(node.get("id", k)) for k, node in enumerate(document["nodes"])]
    # D3's nodes have only a name, and its links give either that or a position. Graphology's have a key.
    key = "name" if all("name" in node for node in document["nodes"]) else "key"
    names = [as_hashable(node[key]) for node in document["nodes"] if key in node and "id" not in node]
    named = len(set(names)) == len(nodes)
    by_name = named and {end for edge in edges for end in edge[:2]}.issubset(names)
    entries = from_edges(names if by_name else nodes, edges, reading)
    entries.names = names if named else nodes
    is_multigraph = document.get("multigraph") is True
    return as_multigraph(entries, reading, bool(document.get("directed"))) if is_multigraph else entries


def as_hashable(name: Any) -> Hashable:
    """JSON holds a tuple as a list."""
    return tuple(map(as_hashable, name)) if isinstance(name, list) else name
