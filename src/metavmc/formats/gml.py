"""GML. NetworkX's reader is far slower, refuses an edge that is listed twice, and reads `1e-3` as 1."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import repeat

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading, quote
from metavmc.formats.graphs import Runs, add_parallel_edges, from_edges, weight_name
from metavmc.formats.names import typed_names
from metavmc.spec.limits import limits

_TOKEN = re.compile(r"""\s*+(?:([A-Za-z_]\w*+)\s*+(\[|"[^"]*+"|[^\s\[\]"#]++)|#.*|\Z|(\]|\S+))""")
_NUMBER = r"\s++([-+.\w]++)"
_PLAIN_NODES = Runs(rf'node\s*+\[\s*+id{_NUMBER}\s*+(?:label\s++("[^"]*+")\s*+)?+\]\s*+')
_PLAIN_EDGES = Runs(
    rf"edge\s*+\[\s*+(?:id\s++\d++\s++)?+source{_NUMBER}\s++target{_NUMBER}\s*+"
    rf"(?:(weight|value){_NUMBER}\s*+)?+\]\s*+"
)

Fields = dict[str, str]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.labels: list[str | None] = []
        self.sources: list[str] = []
        self.targets: list[str] = []
        self.lines: list[int] = []
        self.attributes: set[str] = set()
        self._weights: dict[str, list[str]] = {}
        """A column for each attribute that could hold the weights, up to the last edge that has it."""

    def add_edge(self, line: int, fields: Fields) -> None:
        for key in fields:
            if key.lower() in ("weight", "value"):
                self.weights(key).append(fields[key])
        self.sources.append(fields["source"])
        self.targets.append(fields["target"])
        self.lines.append(line)
        self.attributes.update(fields)

    def add_edges(self, lines: list[int], columns: Sequence[Sequence[str]]) -> None:
        sources, targets, keys, weights = columns
        for key in filter(None, set(keys)):
            self.weights(key).extend([w if k == key else "1" for k, w in zip(keys, weights, strict=True)])
            self.attributes.add(key)
        self.sources += sources
        self.targets += targets
        self.lines += lines

    def add_nodes(self, ids: Sequence[str], quoted_labels: Sequence[str]) -> None:
        self.nodes += ids
        self.labels += [label[1:-1] if label else None for label in quoted_labels]

    def weights(self, key: str) -> list[str]:
        column = self._weights.setdefault(key, [])
        column += repeat("1", len(self.sources) - len(column))
        return column


def read_gml(text: str, reading: Reading) -> Entries:
    found = _Graph()
    graph: Fields | None = None
    for line, kind, fields in _lists(text, found):
        try:
            if kind == "edge":
                found.add_edge(line, fields)
            elif kind == "node":
                found.nodes.append(fields["id"])
                found.labels.append(fields.get("label"))
            elif graph is None:
                graph = fields
            else:
                raise InvalidInputError(f"line {line}: a second graph begins: keep one graph in a file")
        except KeyError as missing:
            raise InvalidInputError(f"line {line}: the {kind} has no {missing}") from None
    if graph is None:
        raise InvalidInputError("this is not GML: it has no 'graph [ ... ]'")
    weights = found.weights(weight_name(found.attributes, reading) or "")
    entries = from_edges(found.nodes, found.sources, found.targets, weights, found.lines)
    distinct = list(dict.fromkeys(html.unescape(label) for label in found.labels if label is not None))
    entries.names = typed_names(distinct if len(distinct) == len(found.nodes) else found.nodes)
    if graph.get("multigraph") == "1" and graph.get("directed") != "1":
        add_parallel_edges(entries, reading)
    return entries


def _lists(text: str, found: _Graph) -> Iterator[tuple[int, str, Fields]]:
    """The line, key and values of each node, edge and graph. Plain ones go straight to `found`."""
    opened: list[tuple[int, str, Fields]] = [(1, "", {})]
    line, counted, position, deepest = 1, 0, 0, limits().max_nesting
    while position < len(text) and (token := _TOKEN.match(text, position)):
        (key, value, other), position = token.groups(), token.end()
        if (start := token.start(1 if key else 3)) >= 0:
            line, counted = line + text.count("\n", counted, start), start
        if len(opened) == 2 and key == "edge" and (run := _PLAIN_EDGES.take(text, start)):
            position, breaks, columns = run
            found.add_edges((line + breaks[:-1]).tolist(), columns)
        elif len(opened) == 2 and key == "node" and (run := _PLAIN_NODES.take(text, start)):
            position, _, columns = run
            found.add_nodes(*columns)
        elif value == "[" and (key, len(opened)) != ("edge", 1):
            opened.append((line, key, {}))
            if len(opened) > deepest:
                limits().check_nesting(len(opened), f"line {line}: the lists are")
        elif key and value != "[":
            if key in ("id", "source", "target", "weight") and key in opened[-1][2]:
                raise InvalidInputError(f"line {line}: {key} is given twice")
            opened[-1][2][key] = value.strip('"')
        elif other == "]" and len(opened) > 1:
            closed = opened.pop()
            if (len(opened), closed[1]) in ((1, "graph"), (2, "node"), (2, "edge")):
                yield closed
        elif other or key:
            raise InvalidInputError(f"line {line}: not valid GML at {quote(other or key)}")
    if len(opened) > 1:
        line = text.rstrip().count("\n") + 1
        raise InvalidInputError(f"line {line}: the file is cut off inside {quote(opened[-1][1])}")
