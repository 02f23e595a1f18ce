"""Formats that list nodes and then edges with attributes: GML, GraphML and node-link JSON."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import repeat
from typing import Any
from xml.parsers import expat

import numpy as np

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Entries, Reading, check_size, quote, refuse_first
from metavmc.formats.packing import damage_as_error

MAX_DEPTH = 100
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


def _weight_name(attributes: set[str], reading: Reading) -> str | None:
    name = next(
        (name for wanted in _WEIGHT_NAMES for name in sorted(attributes) if name.lower() == wanted), None
    )
    if name:
        reading.notes.append(f"The weights are the edge attribute {quote(name)}, and 1 where it is missing.")
    elif others := sorted(attributes - {"source", "target", "id", "key"}):
        reading.notes.append(f"Every weight is 1: no edge attribute is called weight, only {quote(others)}.")
    return name


def _weights(edges: Sequence[Mapping[str, Any]], reading: Reading) -> list[Any]:
    name = _weight_name(set().union(*edges), reading)
    return [edge.get(name, 1) for edge in edges] if name else [1] * len(edges)


def read_node_link(document: Any, reading: Reading) -> Entries:
    with damage_as_error("node-link JSON"):
        if "nodes" not in document or ("links" in document) == ("edges" in document):
            raise InvalidInputError("node-link JSON needs 'nodes', and one of 'links' and 'edges'")
        edges = document.get("links", document.get("edges"))
        nodes = [node.get("id", position) for position, node in enumerate(document["nodes"])]
        ends = [nodes, [edge["source"] for edge in edges], [edge["target"] for edge in edges]]
        if any(isinstance(node, list) for node in nodes):
            ends = [list(map(as_hashable, column)) for column in ends]
        entries = from_edges(ends[0], ends[1], ends[2], _weights(edges, reading))
        if document.get("multigraph") is True and not document.get("directed"):
            _add_parallel_edges(entries, reading)
    return entries


def as_hashable(name: Any) -> Hashable:
    """JSON holds a tuple as a list."""
    return tuple(map(as_hashable, name)) if isinstance(name, list) else name


def _add_parallel_edges(entries: Entries, reading: Reading) -> None:
    entries.repeats = "add"
    reading.notes.append("The graph is declared a multigraph, so parallel edges add up.")


def read_gml(text: str, reading: Reading) -> Entries:
    import networkx

    # NetworkX reads `1e-3` as 1 with an attribute `e`, and refuses an edge that a plain graph lists twice.
    text = (
        re.sub(r'("[^"]*")|(?<![\w.])(\d+)(?=[eE][-+]?\d)', lambda m: m[1] or m[2] + ".", text)
        if re.search(r"\d[eE][-+]?\d", text)
        else text
    )
    marked = re.sub(r"(?m)^([^#\n]*?\bgraph\s*\[)", r"\1 multigraph 1 ", text, count=1)
    with damage_as_error("GML"):
        try:
            graph = networkx.parse_gml(marked, label=None)
        except RecursionError:
            raise TooLargeError("the GML file is nested too deeply") from None
        except networkx.NetworkXError as error:
            raise ValueError(re.sub(r"at \((\d+), (\d+)\)$", r"at line \1", str(error)[-150:])) from None
        edges = list(graph.edges(data=True))
        weights = _weights([edge[2] for edge in edges], reading)
        entries = from_edges(list(graph), [edge[0] for edge in edges], [edge[1] for edge in edges], weights)
        labels = [label for _, label in graph.nodes(data="label")]
    if all(isinstance(label, str | int) for label in labels) and len(set(labels)) == len(labels):
        entries.names = labels
    if re.search(r"\bmultigraph\s+1\b", text) and not graph.is_directed():
        _add_parallel_edges(entries, reading)
    return entries


class _GraphMl:
    """Collects nodes and edges as expat streams by, so no tree is built."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.nodes: list[str] = []
        self.sources: list[str] = []
        self.targets: list[str] = []
        self.weights: list[str] = []
        self.lines: list[int] = []
        self.path: list[str] = []
        self.keys: dict[str, str] = {}
        """The name of each edge attribute, by its id."""
        self.defaults: dict[str, str] = {}
        self.key = ""
        self.weight_keys: set[str] = set()
        self.default = "1"
        self.graphs = 0
        self.text: list[str] | None = None
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self.start
        self.parser.EndElementHandler = self.end
        self.parser.StartDoctypeDeclHandler = self.doctype

    def doctype(self, _name: str, _system: str | None, _public: str | None, has_definitions: int) -> None:
        if has_definitions:  # Entities can be defined only here, and expat itself opens no other file.
            raise ValueError("a DOCTYPE with its own definitions is not read")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        path = self.path
        if tag == "edge":
            self.sources.append(attributes["source"])
            self.targets.append(attributes["target"])
            self.weights.append(self.default)
            self.lines.append(self.parser.CurrentLineNumber)
        elif tag == "data":
            if attributes["key"] in self.weight_keys and path[-1] == "edge":
                self.collect_text()
        elif tag == "node":
            self.nodes.append(attributes["id"])
        elif tag == "key":
            self.key = attributes["id"]
            if attributes.get("for", "all") in ("edge", "all"):
                # NetworkX writes one key for each type of number that it meets under a name.
                self.keys[self.key] = attributes.get("attr.name", self.key)
        elif tag == "default":
            self.collect_text()
        elif tag == "graph" and len(path) == 1:
            self.begin_graph()
        elif tag == "hyperedge":
            raise ValueError("a hyperedge joins more than a pair")
        path.append(tag)
        if len(path) > MAX_DEPTH:
            raise TooLargeError(f"the XML is nested more than {MAX_DEPTH} elements deep")

    def begin_graph(self) -> None:
        if self.graphs:
            raise ValueError("a second graph begins: keep one graph in a file")
        self.graphs += 1
        name = _weight_name(set(self.keys.values()), self.reading)
        self.weight_keys = {key for key in self.keys if self.keys[key] == name}
        self.default = next((self.defaults[key] for key in self.weight_keys & self.defaults.keys()), "1")

    def collect_text(self) -> None:
        self.text = []
        self.parser.CharacterDataHandler = self.text.append

    def end(self, tag: str) -> None:
        self.path.pop()
        if self.text is not None:
            if tag == "default":
                self.defaults[self.key] = "".join(self.text)
            elif self.weights:
                self.weights[-1] = "".join(self.text)
            self.text = self.parser.CharacterDataHandler = None


def read_graphml(data: bytes, reading: Reading) -> Entries:
    found = _GraphMl(reading)
    try:
        found.parser.Parse(data, True)
    except TooLargeError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        fault = (
            f"the attribute {error} is missing"
            if isinstance(error, KeyError)
            else str(error).split(": line")[0]
        )
        raise InvalidInputError(
            f"line {found.parser.CurrentLineNumber}: not valid GraphML: {fault}"
        ) from None
    if not found.graphs:
        raise InvalidInputError("this XML is not GraphML: it has no element <graph>")
    return from_edges(found.nodes, found.sources, found.targets, found.weights, found.lines)
