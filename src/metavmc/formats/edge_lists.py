"""Edge lists under any names: CSV and its kin, SNAP's files and NetworkX's."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import (
    Entries,
    Indices,
    Reading,
    ask_format,
    ask_type_of_diagonal,
    quote,
    refuse_first,
)
from metavmc.formats.graphs import edge_weights
from metavmc.formats.headers import FRAME_HEADERS, ONE_GRAPH, Layout, edge_layout, is_plain_header
from metavmc.formats.listings import by_id, weights_of
from metavmc.formats.names import WHOLE, typed_names
from metavmc.formats.numbers import are_numbers, is_number
from metavmc.formats.table import COMMENT, SAMPLE, Table

SNAP_SIZES = re.compile(r"(?m)^# *Nodes: *\d+\s+Edges: *(\d{1,18})")

_LEADING_ZERO = re.compile(r"0(?<![\d.+-]0)\d")
_ATTRIBUTES = re.compile(r"(?<=[ \t,;|])(\{['}].*)")
_ATTRIBUTE = re.compile(r"'([^']*+)': (?:np\.\w+\()?'?([^,')}]+)")
_SUMMARY = re.compile(r"(?i)(grand )?total|sum|graph|network|instance|nodes|vertices|edges")
_NUMBERED_GRAPH = re.compile(r"(?i)#[ #]*(?:graph|network|instance)[ _#:]*(\d+):? *\n")
_SYNTAX = re.compile(r"[-=<>:*]++|.*:|[(\[{][^)\]}]*+|[^(\[{]*+[)\]}]")


def read_snap(text: str, reading: Reading) -> Entries:
    entries, _ = _read_edges(_with_plain_weights(text, reading), reading)
    sizes = SNAP_SIZES.search(text, 0, 2**16)
    if sizes and entries.lines is not None and len(entries.lines) < int(sizes[1]):
        raise InvalidInputError(
            f"line {entries.lines[-1]}: the file ends after {len(entries.lines):,} edges, but its header "
            f"announces {int(sizes[1]):,}: it may be cut off; format csv reads it as it is"
        )
    return entries


def read_edge_list(text: str, reading: Reading) -> Entries:
    if reading.format is None and "#" in text and len(set(_NUMBERED_GRAPH.findall(text))) > 1:
        raise InvalidInputError(f"the comments number several graphs: {ONE_GRAPH}")
    if (plain := _with_plain_weights(text, reading)) is not text:
        return _read_edges(plain, reading)[0]
    entries, layout = _read_edges(text, reading)
    if layout.data[0].cells in FRAME_HEADERS and _is_frame_header(entries, layout, reading):
        entries, layout = _read_edges(text, reading, header=len(layout.above))
    if reading.format is None and not layout.names_ends and isinstance((entries.names or [""])[0], int):
        _ask_about_bare_numbers(entries, layout, reading)
    if (entries.values != 1).any():
        ask_type_of_diagonal(entries, reading, "the list")
    return entries


def _with_plain_weights(text: str, reading: Reading) -> str:
    """`networkx.write_edgelist` ends each line in a dict, such as `{'weight': 2}` or `{}`."""
    if not text[-100:].rstrip().endswith("}") or len(parts := _ATTRIBUTES.split(text)) == 1:
        return text
    parts[1::2] = map(str, edge_weights([dict(_ATTRIBUTE.findall(part)) for part in parts[1::2]], reading))
    return "".join(parts)


def _read_edges(text: str, reading: Reading, header: int | None = None) -> tuple[Entries, Layout]:
    numbered = any(are_numbers(row.cells[:2]) for row in Table(text).peek()[-1:])
    comment = COMMENT if numbered else r"[#%][\s#%]"  # Among names, `#python` may be a vertex.
    layout = edge_layout(table := Table(text, comment), reading, header)
    columns = layout.ends + layout.weight
    unused = [k for k in range(layout.width) if k not in columns]
    if numbered and not _LEADING_ZERO.search(text):
        with suppress(InvalidInputError):  # Then the ends are names after all, or the fault is found again.
            values, lines, _ = table.read(layout.width, unused=unused)
            return _with_first_rows_checked(by_id(values[:, columns], lines), layout), layout
        (table := Table(text, comment)).take(len(layout.above))
    values, lines, written = table.read(layout.width, named=layout.ends, unused=unused)
    # An accented letter is the same as one character or as two. The first spelling is kept.
    known: dict[str, int] = {}
    positions = [known.setdefault(unicodedata.normalize("NFC", name), len(known)) for name in written]
    names = [written[k] for k in np.unique(positions, return_index=True)[1].tolist()]
    first, second = np.take(positions, values[:, layout.ends].T.astype(int))
    entries = Entries(len(names), first, second, weights_of(values[:, columns]), typed_names(names), lines)
    _check_names(entries, reading, layout.names_ends)
    return _with_first_rows_checked(entries, layout), layout


def _check_names(entries: Entries, reading: Reading, headed: bool) -> None:
    """Refuse names that are more likely a gap, a comment, damage or the syntax of another format."""
    ends = np.stack([entries.first, entries.second], axis=1).ravel()
    names, lines = list(map(str, entries.names or ())), np.asarray(entries.lines)

    def refuse(wrong: Iterable[object], cause: str) -> None:
        if (marked := np.fromiter(map(bool, wrong), bool)).any():
            refuse_first(marked[ends], lambda k: f"line {lines[k // 2]}: {quote(names[ends[k]])} {cause}")

    refuse((not name or "\0" in name for name in names), "is no name: an end of the edge is missing")
    if not (signed := np.array([name[0] in "#%" for name in names]))[entries.second].any():
        refuse(signed, "could be a name or begin a comment: put a blank after the sign of a comment")
    if reading.format == "csv":
        return
    advice = "mend it, put # before a title, or give format csv to keep it as a name"
    if len(lines) > 2 and any(map(WHOLE.fullmatch, names[:4])):
        stray = np.array([not WHOLE.fullmatch(name) for name in names])
        if (stray[entries.first] | stray[entries.second]).sum() <= max(1, len(lines) // 100):
            refuse(stray, f"is no whole number, unlike the other names: {advice}")
    if len(lines) > 2:
        alone = np.bincount(ends) == 1
        apart = [pair for pair in (ends[:2], ends[-2:]) if alone[pair].all()]
        words = {names[k] for pair in apart for k in pair if _SUMMARY.fullmatch(names[k])}
        refuse(map(words.__contains__, names), f"looks like part of a title or a total: {advice}")
    if not headed:
        refuse(map(_SYNTAX.fullmatch, names), f"looks like the syntax of another format: {advice}")
        for column in (entries.first, entries.second):
            if are_numbers(used := {names[k] for k in column[:SAMPLE]}):
                fractions = {name for name in used if not name.lstrip("-").isdigit()}
                refuse(map(fractions.__contains__, names), f"looks like a weight: {advice}")
    firsts: dict[str, int] = {}
    folded = (unicodedata.normalize("NFKC", name).casefold().removesuffix(".") for name in names)
    alike = (firsts.setdefault(name, k) != k and len(name) > 2 for k, name in enumerate(folded))
    refuse(alike, f"differs from an earlier name only in letter case, width or a full stop: {advice}")


def _with_first_rows_checked(entries: Entries, layout: Layout) -> Entries:
    """No edge may be lost as a title, and no header may become an edge."""
    first, second, lines = entries.first, entries.second, np.asarray(entries.lines)
    names = list(map(str, entries.names or ()))
    for row in layout.above:
        known = [names.index(cell) for cell in row.cells[:2] if cell in names]
        if is_plain_header(row):
            if len(known) == len(row.cells) == 2:
                again = (first == known[0]) & (second == known[1])
                refuse_first(again, lambda k: f"line {lines[k]}: the header is repeated")
        elif known and len(row.cells) > 1 and list(filter(None, row.cells)) not in FRAME_HEADERS:
            raise InvalidInputError(
                f"line {row.line}: {quote(row.cells)} names a vertex, but is not like the edges below it: "
                "mend it, or remove it if it is a header"
            )
    is_apart = len(lines) > 1 and np.minimum(first, second)[1:].min() > 1
    if is_apart and not (layout.weight or layout.has_header or is_number(names[0])):
        raise InvalidInputError(
            f"line {lines[0]}: {quote(names[:2])} could be a header or an edge: "
            "make the first line name the columns source and target"
        )
    return entries


def _is_frame_header(entries: Entries, layout: Layout, reading: Reading) -> bool:
    """Whether a first row `0,1` or `0,1,2`, which `entries` holds as an edge, numbers the columns."""
    top, *below = layout.data
    if not below or layout.has_header:
        return False
    names, first, second = entries.names or [], entries.first[1:], entries.second[1:]
    weights = [cell for row in below for cell in row.cells[2:]]
    decimals = [bool(re.search("[.,e]", weight)) for weight in weights]
    mirrors = entries.values[1:][(first == 1) & (second == 0)] == entries.values[0]
    apart = np.minimum(first, second).min() > 1 and 2 not in names and "2" not in names
    signs = {
        "its vertices are unlike the others": apart and (names[0] == "0" or len(names) < 2 * len(first) + 2),
        "that pair is listed again": ((first == 0) & (second == 1)).any()
        or (reading.type != "qubo" and not mirrors.all()),
        "every weight below it has decimals": all(decimals)
        and (len(weights) >= 10 or any(weight.endswith((".0", ",0")) for weight in weights)),
    }
    if sign := next(filter(signs.get, signs), None):
        reading.notes.append(f"Line {top.line} numbers the columns and is no edge, since {sign}.")
        return True
    # A data frame writes a whole column with decimals or without, and by default no blanks between cells.
    if layout.separator and len(set(decimals)) == 1 and not mirrors.any():
        raise InvalidInputError(
            f"line {top.line}: 0,1,2 could be an edge or the header that pandas writes for unnamed "
            "columns: put the line source,target,weight above it if it is an edge, or in its place if not"
        )
    reading.notes.append(f"Line {top.line} is taken as an edge, not as a header that numbers the columns.")
    return False


def _are_points(first: Indices, second: Indices) -> bool:
    """Whether the numbers are too scattered for vertices: few recur, or several outgrow the row numbers."""
    rows, used = len(first), len(np.unique([first, second]))
    if rows < 3 or max(first.max(), second.max()) <= used:
        return False
    counts_rows = first[0] in (0, 1) and (np.diff(first) == 1).all()
    return used > 1.5 * rows or bool(counts_rows and len(np.unique(second[second > rows + 1])) > 1)


def _ask_about_bare_numbers(entries: Entries, layout: Layout, reading: Reading) -> None:
    """Rows of numbers without a header have the layout of several formats."""
    cells, ends = layout.data[0].cells, np.array(entries.names)[np.stack([entries.first, entries.second])]
    if reading.type in ("qubo", "ising") and len(cells) == len(entries.values):
        ask_format("matrix for a small matrix, or csv for a list of terms")
    if reading.named(".edges", ".edgelist", ".el"):
        return
    if _are_points(*ends):
        raise InvalidInputError(
            "the rows look like points or other measurements, not edges: if they are edges, "
            "put the header source,target or source,target,weight above them, or give format csv"
        )
    if reading.named(".csv", ".tsv"):
        return
    if len(cells) == len(entries.values) == 2:
        reading.notes.append("Two rows of two numbers are taken as edges. For a matrix, give format matrix.")
    sizes = cells[-1] == str(len(entries.values) - 1) and cells[0] == cells[-2]
    if sizes and ends[0, 0] >= ends[:, 1:].max(initial=0):
        ask_format("rudy for a list below a line of sizes 'n m', or csv if the first line is an edge too")
    signed = entries.values.min() < 0 and 0 in ends and layout.separator is None
    unclear = layout.separator in (None, "\t") and (signed or (ends[0] == ends[1]).any())
    if unclear and reading.type is None and len(cells) == 3:
        ask_format("csv for a graph, or format ijJ-list for H = -sum J s s; or give type, qubo or ising")
