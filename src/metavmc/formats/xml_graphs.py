"""GraphML and GEXF, through NetworkX.

Neither can declare a multigraph, and some undirected files list each edge both ways. So both are read as
directed: edges in one direction add up, and the way back is the same edge.
"""

import io
from typing import Any
from xml.etree.ElementTree import Element, SubElement, XMLParser, iterparse, tostring

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading, add_parallel
from metavmc.formats.graphs import from_edges, node_labels
from metavmc.formats.packing import damage_as_error
from metavmc.spec.limits import limits

_GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
_GEXF = "{http://www.gexf.net/1.2draft}"


@damage_as_error("GraphML")
def read_graphml(text: str, reading: Reading) -> Entries:
    from networkx.readwrite.graphml import GraphMLReader

    root, graph = _parse(text, _GRAPHML)
    for edge in graph.iter(_GRAPHML + "edge") if "EdgeLabel" in text else ():
        # In yEd, a weight is written on its edge.
        if label := edge.findtext(f".//{_GRAPHML}EdgeLabel", "").strip():
            SubElement(edge, _GRAPHML + "data", key="text").text = label
    root.insert(0, Element(_GRAPHML + "key", id="text"))
    for key in root.iter(_GRAPHML + "key"):  # NetworkX needs all that a key may leave out.
        name, owner = key.get("attr.name", key.attrib["id"]), key.get("for", "all").replace("all", "edge")
        key.attrib = {"id": key.attrib["id"], "attr.name": name, "attr.type": "string", "for": owner}
    if graph.find(f".//{_GRAPHML}edge[@weight]") is not None:
        raise InvalidInputError("GraphML holds a weight in <data>, not in an attribute of <edge>")
    nodes = [node.attrib["id"] for node in graph.iter(_GRAPHML + "node")]
    # NetworkX would skip the edges of a nested graph. It refuses a hyperedge.
    graph[:] = [*graph.iter(_GRAPHML + "edge"), *graph.iter(_GRAPHML + "hyperedge")]
    reader: Any = GraphMLReader(force_multigraph=True)
    return _entries(reader.make_graph(graph, *reader.find_graphml_keys(root)), nodes, reading)


@damage_as_error("GEXF")
def read_gexf(text: str, reading: Reading) -> Entries:
    import networkx

    root, graph = _parse(text, _GEXF)
    labels = {node.attrib["id"]: node.get("label") for node in graph.iter(_GEXF + "node")}
    found = networkx.read_gexf(io.BytesIO(tostring(root)))
    if found.number_of_edges() != len(list(graph.iter(_GEXF + "edge"))):
        raise InvalidInputError("GEXF with edges inside a node is not read: flatten the graph")
    entries = _entries(found, list(labels), reading)
    entries.names = node_labels(labels)
    return entries


def _entries(graph: Any, nodes: list[str], reading: Reading) -> Entries:
    defaults = graph.graph["edge_default"]
    edges = [(source, target, defaults | data) for source, target, data in graph.edges(data=True)]
    return add_parallel(from_edges(nodes, edges, reading), reading)


def _parse(text: str, namespace: str) -> tuple[Element, Element]:
    """The root and its one graph, made directed. Files differ in their namespace, so tags get `namespace`."""
    if "<!ENTITY" in text or "<!ATTLIST" in text:  # The parser itself opens no other file.
        raise InvalidInputError("a DOCTYPE with its own definitions, such as entities, is not read")
    depth = 0
    for event, element in iterparse(io.BytesIO(text.encode()), ("start", "end"), XMLParser(encoding="utf-8")):
        depth += 1 if event == "start" else -1
        limits().check_nesting(depth, "the XML is")
        element.tag = namespace + element.tag.rpartition("}")[2]
    if len(graphs := element.findall(namespace + "graph")) != 1:
        raise InvalidInputError(f"the file holds {len(graphs)} elements <graph>: keep one graph in a file")
    graphs[0].attrib |= {"edgedefault": "directed", "defaultedgetype": "directed"}
    for position, edge in enumerate(element.iter(namespace + "edge")):  # NetworkX merges edges of one id.
        kept = {name: value for name, value in edge.items() if name in ("source", "target", "weight")}
        edge.attrib = kept | {"id": str(position)}
    return element, graphs[0]
