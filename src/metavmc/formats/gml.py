"""GML. NetworkX's reader is far slower, refuses an edge that is listed twice, and reads `1e-3` as 1."""

import html
import re
from collections.abc import Iterator

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Entries, Reading, quote
from metavmc.formats.graphs import MAX_DEPTH, add_parallel_edges, from_edges, weights_of
from metavmc.formats.names import typed_names

_VALUE = r'"[^"]*+"|[^\s\[\]"#]++'
_TOKEN = re.compile(
    rf"""\s*+(?:
        # Most of a file is edges of this one shape, which pass as one token.
        (edge)\s*+\[\s*+source\s++({_VALUE})\s++target\s++({_VALUE})\s*+(?:(weight|value)\s++({_VALUE})\s*+)?\]
        | ([A-Za-z_]\w*+)\s*+(\[|{_VALUE})
        | \#.* | \Z | (\]|\S+)
    )""",
    re.VERBOSE,
)


def read_gml(text: str, reading: Reading) -> Entries:
    nodes, labels, sources, targets, edges, lines = [], [], [], [], [], []
    graph: dict[str, str] | None = None
    for line, kind, fields in _lists(text):
        try:
            if kind == "edge":
                sources.append(fields.pop("source"))
                targets.append(fields.pop("target"))
                edges.append(fields)
                lines.append(line)
            elif kind == "node":
                nodes.append(fields["id"])
                labels.append(html.unescape(fields["label"]) if "label" in fields else None)
            elif graph is None:
                graph = fields
            else:
                raise InvalidInputError(f"line {line}: a second graph begins: keep one graph in a file")
        except KeyError as missing:
            raise InvalidInputError(f"line {line}: the {kind} has no {missing}") from None
    if graph is None:
        raise InvalidInputError("this is not GML: it has no 'graph [ ... ]'")
    entries = from_edges(nodes, sources, targets, weights_of(edges, reading), lines)
    distinct = [label for label in dict.fromkeys(labels) if label is not None]
    entries.names = typed_names(distinct if len(distinct) == len(nodes) else nodes)
    if graph.get("multigraph") == "1" and graph.get("directed") != "1":
        add_parallel_edges(entries, reading)
    return entries


def _lists(text: str) -> Iterator[tuple[int, str, dict[str, str]]]:
    """The first line, the key and the plain values of each node, edge and graph, as it closes."""
    opened: list[tuple[int, str, dict[str, str]]] = [(1, "", {})]
    line, position = 1, 0
    for token in _TOKEN.finditer(text):
        edge, source, target, weight_key, weight, key, value, other = token.groups()
        start = token.start(1 if edge else 6 if key else 8)
        if start >= 0:
            line, position = line + text.count("\n", position, start), start
        if edge and len(opened) == 2:
            fields = {"source": source.strip('"'), "target": target.strip('"')}
            if weight_key:
                fields[weight_key] = weight.strip('"')
            yield line, edge, fields
        elif value == "[":
            opened.append((line, key, {}))
            if len(opened) > MAX_DEPTH:
                raise TooLargeError(f"line {line}: the lists are nested more than {MAX_DEPTH} deep")
        elif key:
            if key in ("id", "source", "target", "weight") and key in opened[-1][2]:
                raise InvalidInputError(f"line {line}: {key} is given twice")
            opened[-1][2][key] = value.strip('"')
        elif other == "]" and len(opened) > 1:
            closed = opened.pop()
            if (len(opened), closed[1]) in ((1, "graph"), (2, "node"), (2, "edge")):
                yield closed
        elif other or (edge and len(opened) == 1):
            raise InvalidInputError(f"line {line}: not valid GML at {quote(other or edge)}")
    if len(opened) > 1:
        raise InvalidInputError(f"line {line}: the file is cut off inside {quote(opened[-1][1])}")
