"""Formats that are not read. They are refused by name, so that none is taken for an edge list."""

import re
from collections.abc import Container
from typing import NoReturn

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Reading

_MAGIC = {
    b"\x1f\x8b": "gzip inside gzip: unpack it once",
    b"BZh9": "bzip2: unpack it, or use gzip",
    b"\xfd7zXZ": "xz: unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "Zstandard: unpack it, or use gzip",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"MATLAB 5": "a MATLAB file: save the matrix as Matrix Market or CSV",
    b"\x89HDF": "HDF5: save it as CSV",
    b"PAR1\x15": "Parquet: save it as CSV",
    b"ARROW1\0": "Feather: save it as CSV",
    b"DIMOD": "a dimod model that is no BinaryQuadraticModel",
} | {bytes([0x80, protocol]): "a Python pickle, which is never loaded" for protocol in range(2, 6)}

# For each format, the endings of its files, and a pattern for its first lines with single blanks in them.
_TEXTS = {
    "DIMACS WCNF": (".wcnf", r"^p wcnf \d|^h( -?[1-9]\d*){2,} 0$"),
    "DIMACS CNF": (".cnf", r"^p cnf \d|\A(c.*\n)*+((-?[1-9]\d* ){2,}0\n)++\Z"),
    "a DIMACS flow or path problem": ("", r"^p (max|min|sp|asn) \d+ \d"),
    "a bipartite graph from KONECT, whose two sides share their numbers": ("", r"\A% ?bip \w"),
    "DIMACS without its line 'p'": ("", r"\A(c.*\n)*+([ae] \d+ \d+.*\n){2,}+\Z"),
    "OPB": (".opb", r"^\* #variable=|^(min: ?)?[-+]?\d+ ~?x\d+ .*;$"),
    "LP": (".lp", r"(?i)^(subject to|such that|s\.t\.)$|^m(in|ax)\w*(:.*;$|\n\w+ ?:)|^\\ \w"),
    "MPS": (".mps .qps", r"^ROWS\n[NLGE] "),
    "TSPLIB": (".tsp .atsp .hcp .vrp", r"^[A-Z_]+_SECTION\b|^TYPE ?: ?(A?TSP|HCP|CVRP|SOP)"),
    "SteinLib's STP": (".stp", r"(?i)^33D32945|^SECTION Graph$"),
    "Graphviz DOT": (".dot .gv", r'(?i)^(strict )?(di)?graph( ?"[^"\n]*"| \w+)?\s?\{'),
    "graph6 or sparse6": (".g6 .s6 .d6", r"^>>(di)?(graph|sparse)6<<|\A([:&]?[?-~]++\n)++\Z"),
    "LEDA": (".gw .leda", r"^LEDA\.GRAPH"),
    "UCINET DL": (".dl", r"(?i)\Adl(\n|[ ,]+n[rcm]? ?=)"),
    "GDF": (".gdf", r"^(node|edge)def>"),
    "Harwell-Boeing": (".hb .rua .rsa", r"(?i)^[RCPI][SUHZR][AE]( \d+){3,4}\n\("),
    "a NetworkX adjacency list": (".adjlist", r"^# GMT \w{3} |^[^\s,;|#%]+[ ,;|]\{('.*)?\}$"),
    "LGL": (".lgl", r"\A(# \d+\n(\d+( \S+)?\n)++)++\Z|\A(# \S+\n([^\W\d][^\s,;|]*+( [-\d.e+]+)?\n)++)++\Z"),
    "Cytoscape's SIF": (".sif", r"\A(\S+ p[pd] [^\W\d]\S*\n){2}"),
    "YAML": (".yaml .yml", r"^%YAML|!!python/|^(\w+:|---)\n(- |\w+:( \S+)?\n\w+:)"),
    "a LaTeX table": (".tex", r"^\\begin\{"),
    "a Markdown table": ("", r"^\|( ?:?-+:? ?\|)+$"),
}
_XML = {"graph": "XGMML", "html": "HTML", "table": "HTML", "workbook": "a spreadsheet's workbook"}
_JSON = {
    "adjacency": "NetworkX's adjacency JSON",
    "elements": "Cytoscape JSON",
    "children": "tree JSON",
    "variable_ids": "bqpjson",
    "kind": "a job's request",
}


def refuse(name: str, advice: str = "") -> NoReturn:
    raise InvalidInputError(
        f"the file looks like {name}, which is not read: save a graph as GraphML or as CSV with the header "
        f"source,target,weight, or a model as JSON{advice}"
    )


def refuse_binary(data: bytes, reading: Reading) -> None:
    for magic, advice in _MAGIC.items():
        if data.startswith(magic) and not data.startswith(b"DIMODBQM"):
            raise InvalidInputError(f"the file is {advice}")
    if data.startswith(b"PK") and reading.named(".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers"):
        raise InvalidInputError("the file is a spreadsheet's workbook: save it as CSV")


def refuse_xml(root: str) -> NoReturn:
    refuse(_XML.get(root.lower(), f"XML with the root <{root[:60]}>"))


def refuse_json(fields: Container[str]) -> NoReturn:
    other = "JSON that is no problem with its type, no node-link graph and no dimod model"
    refuse(next((name for key, name in _JSON.items() if key in fields), other))


def refuse_text(head: str, reading: Reading) -> None:
    """`head` is the file's first lines."""
    rows = [line.split() for line in head.split("\n")]
    plain = "".join(" ".join(words) + "\n" for words in rows if words)
    found = [name for name, (_, pattern) in _TEXTS.items() if re.search(pattern, plain, re.MULTILINE)]
    found += [name for name, (endings, _) in _TEXTS.items() if reading.named(*endings.split())]
    found += ["METIS"] * (reading.named(".metis") or _is_metis(rows))
    found += ["TGF"] * (reading.named(".tgf") or _is_tgf(list(filter(None, rows))))
    if found:
        refuse(found[0], ". If it is in a format that is read, give format")


def _is_metis(rows: list[list[str]]) -> bool:
    """Below `n m`, line i lists the neighbours of vertex i, each with a weight if the header ends in 1."""
    header, *lists = [words for words in rows if words[:1] != ["%"]] or [[]]
    if not re.fullmatch(r"\d{1,9} [1-9]\d{,8}( 0*[01])?", " ".join(header)):
        return False
    step = 2 if header[2:] and header[2].endswith("1") else 1
    arcs = {(str(vertex), other) for vertex, words in enumerate(lists, 1) for other in words[::step]}
    return len(arcs) == 2 * int(header[1]) and all((other, vertex) in arcs for vertex, other in arcs)


def _is_tgf(rows: list[list[str]]) -> bool:
    """A line for each node, a lone `#`, and edges between those nodes."""
    split = rows.index(["#"]) if ["#"] in rows else 0
    nodes, ends = (
        {words[0] for words in rows[:split]},
        {end for words in rows[split + 1 :] for end in words[:2]},
    )
    return len(nodes) == split and bool(ends) and ends <= nodes
