"""GML, through NetworkX."""

import re

from metavmc.formats.entries import Entries, Reading
from metavmc.formats.graphs import as_multigraph, from_edges, node_labels
from metavmc.formats.packing import damage_as_error
from metavmc.spec.limits import limits

_TOKEN = re.compile(
    r'"[^"]*+"?|(?P<comment>#.*)|(?P<open>\[)|(?P<close>\])'
    r"|\bmultigraph\s++(?P<multigraph>\d)|(?P<mantissa>(?<![\w.])\d++(?=[eE][-+]?\d))"
)


@damage_as_error("GML")
def read_gml(text: str, reading: Reading) -> Entries:
    import networkx

    depth = 0
    is_multigraph = text.startswith('Creator "igraph')  # It writes parallel edges without saying so.

    def adapt(token: re.Match[str]) -> str:
        """NetworkX refuses an edge that is listed twice, unless in a multigraph, and reads `1e-3` as 1."""
        nonlocal depth, is_multigraph
        depth += bool(token["open"]) - bool(token["close"])
        limits().check_nesting(depth, "the lists are")
        if token["open"] and depth == 1:
            return "[ multigraph 1 "
        is_multigraph |= token["multigraph"] == "1"
        if token["comment"] or token["multigraph"]:
            return ""
        return token[0] + ".0" if token["mantissa"] else token[0].replace("\n", "&#10;")

    graph = networkx.parse_gml(_TOKEN.sub(adapt, text).split("\n"), label="id")
    if re.match(r'Creator\s+"yFiles', text):  # In yEd, a weight is written on its edge.
        networkx.set_edge_attributes(graph, networkx.get_edge_attributes(graph, "label"), "text")
    entries = from_edges(list(graph), list(graph.edges(data=True)), reading)
    entries.names = node_labels(dict(graph.nodes(data="label")))
    return as_multigraph(entries, reading, graph.is_directed()) if is_multigraph else entries
