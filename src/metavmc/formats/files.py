"""Read a problem from a file in any of the formats."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pydantic_core

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats import arrays, detect, edge_lists, foreign, graphs, listings, models, xml_graphs
from metavmc.formats.entries import Entries, ProblemType, Reading, quote, with_source
from metavmc.formats.gml import read_gml
from metavmc.formats.matrices import read_text_matrix
from metavmc.formats.matrix_market import read_matrix_market
from metavmc.formats.packing import decode, unpack
from metavmc.formats.pajek import read_pajek
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM, Problem, Sense

__all__ = ["FORMATS", "ProblemType", "read_file", "read_problem"]

MAX_DOCUMENT = 128 * 2**20
"""JSON and GML become Python objects, at some ten times their size."""

_FROM_BYTES: dict[str, Callable[[bytes, Reading], Entries]] = {
    "npy": arrays.read_npy,
    "npz": arrays.read_npz,
    "dimod-bqm": models.read_bqm_file,
}
_FROM_TEXT: dict[str, Callable[[str, Reading], Entries]] = {
    "rudy": listings.read_rudy,
    "biqmac-sparse": listings.read_biqmac,
    "mqlib-qubo": partial(listings.read_biqmac, sense="max"),
    "orlib-bqp": listings.read_orlib,
    "qbsolv": listings.read_qbsolv,
    "dimod-coo": listings.read_coo,
    "dimacs-col": listings.read_dimacs,
    "matrix-market": read_matrix_market,
    "latfile": listings.read_latfile,
    "ijJ-list": listings.read_bonds,
    "snap-edgelist": edge_lists.read_snap,
    "csv": edge_lists.read_edge_list,
    "matrix": read_text_matrix,
    "gml": read_gml,
    "graphml": xml_graphs.read_graphml,
    "gexf": xml_graphs.read_gexf,
    "pajek": read_pajek,
}
_FROM_JSON: dict[str, Callable[[Any, Reading], Entries]] = {
    "dimod-bqm-json": models.read_bqm_json,
    "node-link-json": graphs.read_node_link,
}
FORMATS = (*_FROM_TEXT, *_FROM_BYTES, *_FROM_JSON, "json")


class Options(TypedDict, total=False):
    format: str | None
    sense: Sense | None
    index: int | None
    type: ProblemType | None
    colors: int | None
    encoding: str | None


def read_problem(data: bytes, *, filename: str | None = None, **options: Unpack[Options]) -> Problem:
    """The problem in a file, with `source` saying how it was read.

    `format` is one of `FORMATS`; by default it is told from the content and the file's name. `type` says
    what a graph, an edge list or a matrix means, by default Max-Cut. `sense` overrides the convention of
    a QUBO format. `index` chooses from a file of several problems, and counts from 1. `colors`
    makes a graph a colouring problem. `encoding` names the codec of a text that is not UTF-8.
    """
    reading = Reading(filename, **options)
    if (asked := reading.format) is not None:
        reading.format = next((name for name in FORMATS if name.lower() == asked.lower()), None)
        if reading.format is None:
            raise InvalidInputError(f"format {quote(asked)} is not one of {', '.join(FORMATS)}")
    format, found = _read(unpack(data), reading)
    reading.choose(1)  # Refuses an index that no reader has used.
    return with_source(found, reading, format)


def read_file(path: str | PathLike[str], **options: Unpack[Options]) -> Problem:
    """The problem in the file at `path`. The options are those of `read_problem`."""
    return read_problem(Path(path).read_bytes(), filename=Path(path).name, **options)


def _read(data: bytes, reading: Reading) -> tuple[str, Entries | Problem]:
    foreign.refuse_binary(data, reading)
    if (format := reading.format or detect.binary_format(data)) in _FROM_BYTES:
        return format, _FROM_BYTES[format](data, reading)
    text = decode(data, reading.encoding)
    if not text or text.isspace():
        raise InvalidInputError("the file is empty")
    reading.given = [text]
    try:
        format, found = _read_text(text, reading)
        names = found.names if isinstance(found, Entries) else found.labels
        if "\ufffd" in text and (garbled := [name for name in names or () if "\ufffd" in str(name)]):
            raise InvalidInputError(f"the name {quote(garbled[0])} cannot be read")
    except InvalidInputError as error:
        if "\ufffd" not in text:
            raise
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise error.__class__(
            f"{error}; line {line}: this is not {reading.encoding or 'UTF-8'} text: save the file as UTF-8, "
            "or give encoding, such as cp1252 for Excel's plain CSV"
        ) from None
    return format, found


def _read_text(text: str, reading: Reading) -> tuple[str, Entries | Problem]:
    format = reading.format or detect.text_format(text, reading)
    if (format == "gml" or format not in _FROM_TEXT) and len(text) > MAX_DOCUMENT:
        raise TooLargeError(f"JSON and GML may hold {MAX_DOCUMENT >> 20} MiB: use an edge list for more")
    if format in _FROM_TEXT:
        try:
            return format, _FROM_TEXT[format](text, reading)
        except InvalidInputError as error:
            raise error if reading.format else error.__class__(f"{error} (read as format {format})") from None
    try:
        document = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(f"not valid JSON: {error}") from None
    format = detect.json_format(document) if format == "json" else format
    return format, _FROM_JSON[format](document, reading) if format in _FROM_JSON else parse(PROBLEM, document)
