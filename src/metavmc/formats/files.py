"""Read a problem from a file in any of the formats."""

import gc
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pydantic_core
from pydantic import TypeAdapter

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats import detect, edge_lists, gml, graphml, graphs, listings, matrices, models
from metavmc.formats.entries import Entries, ProblemType, Reading, as_asked, quote
from metavmc.formats.packing import unpack
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM, Problem, Sense, Source

__all__ = ["FORMATS", "ProblemType", "read_file", "read_problem"]

MAX_DOCUMENT = 128 * 2**20
"""JSON and GML become Python objects, at some ten times their size."""

_FROM_BYTES: dict[str, Callable[[bytes, Reading], Entries]] = {
    "graphml": graphml.read_graphml,
    "npy": matrices.read_npy,
    "npz": matrices.read_npz,
}
_FROM_TEXT: dict[str, Callable[[str, Reading], Entries]] = {
    "rudy": listings.read_rudy,
    "biqmac-sparse": listings.read_biqmac,
    "orlib-bqp": listings.read_orlib,
    "qbsolv": listings.read_qbsolv,
    "dimod-coo": listings.read_coo,
    "dimacs-col": listings.read_dimacs,
    "matrix-market": listings.read_matrix_market,
    "latfile": listings.read_latfile,
    "ijJ-list": listings.read_bonds,
    "snap-edgelist": edge_lists.read_snap,
    "csv": edge_lists.read_edge_list,
    "matrix": matrices.read_text_matrix,
    "gml": gml.read_gml,
}
_FROM_JSON: dict[str, Callable[[Any, Reading], Entries]] = {
    "dimod-bqm-json": models.read_bqm_json,
    "node-link-json": graphs.read_node_link,
}
FORMATS = (*_FROM_TEXT, *_FROM_BYTES, *_FROM_JSON, "json")

_SOURCE = TypeAdapter(Source)
_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz"}
_NOT_READ = {
    b"\x1f\x8b": "gzip inside gzip: unpack it once",
    b"BZh9": "bzip2: unpack it, or use gzip",
    b"\xfd7zXZ": "xz: unpack it, or use gzip",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"DIMODBQM": "dimod's binary format: save the model's to_serializable() as JSON",
    b"MATLAB 5": "a MATLAB file: save the matrix as Matrix Market or CSV",
}


def read_problem(
    data: bytes,
    *,
    filename: str | None = None,
    format: str | None = None,
    sense: Sense | None = None,
    index: int | None = None,
    type: ProblemType | None = None,
    colors: int | None = None,
    encoding: str | None = None,
) -> Problem:
    """The problem in a file, with `source` saying how it was read.

    `format` is one of `FORMATS`; by default it is told from the content and the file's name. `type` says
    what a graph, an edge list or a matrix means, by default Max-Cut. `sense` overrides the convention of
    a QUBO format. `index` chooses from a file of several problems, and counts from 1. `colors`
    makes a graph a colouring problem. `encoding` names the codec of a text that is not UTF-8.
    """
    if format is not None:
        known = {name.lower(): name for name in FORMATS}
        if format.lower() not in known:
            raise InvalidInputError(f"format {quote(format)} is not one of {', '.join(FORMATS)}")
        format = known[format.lower()]
    reading = Reading(filename, format, sense, index, type, colors)
    format, found = _read(unpack(data), reading, encoding)
    reading.choose(1)  # Refuses an index that no reader has used.
    problem, lines = (
        as_asked(found, reading),
        len(found.values if isinstance(found, Entries) else found.pairs),
    )
    source = {"filename": filename, "format": format, "lines": lines, "notes": reading.notes}
    return problem.model_copy(update={"source": parse(_SOURCE, source)})


def read_file(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    sense: Sense | None = None,
    index: int | None = None,
    type: ProblemType | None = None,
    colors: int | None = None,
    encoding: str | None = None,
) -> Problem:
    """The problem in the file at `path`. The options are those of `read_problem`."""
    return read_problem(
        Path(path).read_bytes(),
        filename=Path(path).name,
        format=format,
        sense=sense,
        index=index,
        type=type,
        colors=colors,
        encoding=encoding,
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A file's millions of lists and tuples hold no cycle, and searching for one would double the time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@_collector_paused()
def _read(data: bytes, reading: Reading, encoding: str | None) -> tuple[str, Entries | Problem]:
    for magic, advice in _NOT_READ.items():
        if data.startswith(magic):
            raise InvalidInputError(f"the file is {advice}")
    if data.startswith(b"PK") and reading.named(".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers"):
        raise InvalidInputError("the file is a spreadsheet's workbook: save it as CSV")
    format = reading.format or next((name for magic, name in _MAGIC.items() if data.startswith(magic)), None)
    if format in _FROM_BYTES:
        return format, _FROM_BYTES[format](data, reading)
    # Bytes that are not text may stay in a comment. In a name or a number they are refused.
    try:
        text = data.decode(encoding or json.detect_encoding(data), "replace")
    except (LookupError, ValueError):
        raise InvalidInputError(f"encoding {quote(encoding)} is no text encoding, such as cp1252") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise InvalidInputError("the file is empty")
    format = format or detect.text_format(text, reading)
    if format in _FROM_BYTES:
        return format, _FROM_BYTES[format](data, reading)
    if (format == "gml" or format not in _FROM_TEXT) and len(text) > MAX_DOCUMENT:
        raise TooLargeError(f"JSON and GML may hold {MAX_DOCUMENT >> 20} MiB: use an edge list for more")
    if format not in _FROM_TEXT:
        return _read_json(text, format, reading)
    try:
        entries = _FROM_TEXT[format](text, reading)
    except InvalidInputError as error:
        raise error if reading.format else error.__class__(f"{error} (read as format {format})") from None
    if reading.format is None and (confirmed := detect.confirm(format, text, entries, reading)) != format:
        reading.notes.clear()
        return confirmed, _FROM_TEXT[confirmed](text, reading)
    return format, entries


def _read_json(text: str, format: str, reading: Reading) -> tuple[str, Entries | Problem]:
    if "\ufffd" in text:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise InvalidInputError(f"line {line} is not UTF-8 text: save the file as UTF-8")
    try:
        document = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInputError("the JSON must be an object: a problem, a node-link graph or a dimod model")
    if format == "json" and document.get("type") == "BinaryQuadraticModel":
        format = "dimod-bqm-json"
    elif format == "json" and "nodes" in document and "type" not in document:
        format = "node-link-json"
    return format, _FROM_JSON[format](document, reading) if format in _FROM_JSON else parse(PROBLEM, document)
