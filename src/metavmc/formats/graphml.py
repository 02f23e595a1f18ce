"""GraphML, streamed through expat. NetworkX's reader builds a tree and a graph, and names no lines."""

import re
from xml.parsers import expat

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Entries, Indices, Reading, quote
from metavmc.formats.graphs import Runs, from_edges, weight_name
from metavmc.spec.limits import limits

_PIECE = 2**14
_ITEM = re.compile("<(node|edge) ")
_TEXT = r"[ !#-%'-;=?-\\^-~]*+"  # Printable ASCII without markup, which XML passes on unchanged.
_GAP = r"(?:\r\n)?+[ \t\n]*+"
_PLAIN_NODES = Runs(rf'(?<!\r)<node id="({_TEXT})" ?+(?:/>|>{_GAP}</node>){_GAP}')
_PLAIN_EDGES = Runs(
    rf'(?<!\r)<edge (?:id="{_TEXT}" )?+source="({_TEXT})" target="({_TEXT})" ?+'
    rf'(?:/>|>{_GAP}(?:<data key="({_TEXT})">({_TEXT})</data>{_GAP})?+</edge>){_GAP}'
)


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
        self.graphs, self.deepest = 0, limits().max_nesting
        self.text: list[str] | None = None
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self.start
        self.parser.EndElementHandler = self.end
        self.parser.StartDoctypeDeclHandler = self.doctype
        self.parser.SkippedEntityHandler = self.unknown_entity

    def parse(self, data: bytes) -> None:
        """Expat gets all but the runs of plain nodes and edges, for which its calls cost twice the time."""
        # Below the last comment, CDATA section and instruction, each `<` begins a tag.
        text, fed = data.decode("latin-1"), 0
        start = max(0, *(text.rfind(end, 0, text.rfind(end[-2]) + 2) for end in ("-->", "]]>", "?>")))
        while tag := _ITEM.search(text, start):
            start, plain = tag.start(), _PLAIN_NODES if tag[1] == "node" else _PLAIN_EDGES
            self.parser.Parse(data[fed:start])
            if self.path[1:] != ["graph"] or not (run := plain.take(text, start)):
                fed, start = start, start + _PIECE
                continue
            start, breaks, columns = run
            if plain is _PLAIN_NODES:
                self.nodes += columns[0]
            else:
                self.add_edges(breaks, *columns)
            self.parser.Parse(b"\n" * breaks[-1])
            fed = start
        self.parser.Parse(data[fed:], True)

    def add_edges(
        self, breaks: Indices, sources: list[str], targets: list[str], keys: list[str], weights: list[str]
    ) -> None:
        weighted, default = self.weight_keys, self.default
        if not weighted.issuperset(keys):
            weights = [w if key in weighted else default for key, w in zip(keys, weights, strict=True)]
        self.sources += sources
        self.targets += targets
        self.weights += weights
        self.lines += (self.parser.CurrentLineNumber + breaks[:-1]).tolist()

    def unknown_entity(self, name: str, _is_parameter: int) -> None:
        raise ValueError(f"the entity {quote(name)} is defined in another file, which is not read")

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
        if len(path) > self.deepest:
            limits().check_nesting(len(path), "the XML is")

    def begin_graph(self) -> None:
        if self.graphs:
            raise ValueError("a second graph begins: keep one graph in a file")
        self.graphs += 1
        name = weight_name(set(self.keys.values()), self.reading)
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
        found.parse(data)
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
