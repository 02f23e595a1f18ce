"""The rows above an edge list, and which of its columns are the ends and the weights."""

import re
from collections import Counter
from typing import NamedTuple, NoReturn

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Reading, quote
from metavmc.formats.names import GRAPH, NO_WEIGHT, WEIGHT, find_weights, word
from metavmc.formats.numbers import is_number
from metavmc.formats.table import Row, Table

FRAME_HEADERS = (["0", "1"], ["0", "1", "2"])
"""What pandas writes for columns without names."""
ONE_GRAPH = "keep one graph in a file, or give format csv to join them"

# The names of the ends, from the plainest to the least plain.
_ID, _NODE = "(node|vertex|id|name|label)*", "(node|vertex|id|v|n)"
_SOURCE = (f"{_ID}(source|src|from|von){_ID}", f"{_ID}(start|origin){_ID}|{_NODE}[1a]|u", "i|row|level0")
_TARGET = (f"{_ID}(target|tgt|dst|to|nach){_ID}", f"{_ID}(dest.*|end){_ID}|{_NODE}[2b]|v", "j|col|level1")
_PLAIN_HEADERS = (("source", "target"), ("from", "to"), ("u", "v", "w"), ("i", "j", "w"))
_COLUMN_NAME = re.compile(r"(?i)(?!(n/?a|nan|null|none|inf(inity)?|true|false)$)[^\W\d].*")
_AMOUNT = re.compile(r"\d|value|cost|length|dist(ance)?|capacity|count|coupling|[jq]")
_UNIT = re.compile(r"^[$€£¥] ?| ?([a-zA-Z]{1,3}|[%$€£])$")
_POINTS = re.compile(r"\w*,x,y|(\w*,)?(lat(itude)?,lo?n\w*|lo?n\w*,lat(itude)?)|id,(label|name)(,.*)?")
_ROW_NUMBERS = (
    "the first column could number the rows or hold an end of each edge: "
    "use the header source,target,weight or index,source,target"
)
_TOO_WIDE = (
    "more than three columns are either an edge list, whose header names source, target and weight, "
    "or a square matrix, whose rows and columns have the same names or none"
)


class Layout(NamedTuple):
    above: list[Row]
    """The titles and the header."""
    data: list[Row]
    """The first edges."""
    separator: str | None
    has_header: bool
    names_ends: bool
    width: int
    ends: list[int]
    weight: list[int]


def edge_layout(table: Table, reading: Reading, position: int | None = None) -> Layout:
    """Take the rows above the edges. `position` is that of the header, if it is known."""
    if not (rows := table.peek()):
        raise InvalidInputError("the file holds no edges")
    width = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    if position is None:
        position = 0 if above_row_numbers(rows[0]) else named_header(rows)
    start = _first_edge(rows, width) if position is None else position + 1
    above, data = rows[:start], rows[start:]
    for row in above[:-1]:
        if not row.is_title or (table.separator and len(row.cells) == width > 2 and is_number(row.cells[-1])):
            _refuse(row, "this row above the header is no title: remove it, or put # before it")
    if width < 2 or not data:
        _refuse(rows[-1], "expected an edge; the file is in no other format that is read")
    header = above[-1].cells if above else []
    if len(header) == width - 1 > 1:
        header = _complete_header(above[-1], data, table.separator, named=position is not None)
    width = width if position is None else len(header)
    if has_header := len(header) == width:
        ends, weight = _columns(above[-1]._replace(cells=header), data, reading)
    elif (comment := table.comment_above(data[0])) and _changes_columns(comment, width):
        ends, weight = _columns(comment, data, reading)
    elif width > 3 or (reading.format is None and _may_be_numbered_pairs(data)):
        _refuse(data[0], _TOO_WIDE if width > 3 else _ROW_NUMBERS)
    else:
        ends, weight = [0, 1], [2] * (width == 3)
    table.skip(above, reading)
    names_ends = has_header and bool(_ends(above[-1]))
    return Layout(above, data, table.separator, has_header, names_ends, width, ends, weight)


def above_row_numbers(row: Row) -> bool:
    """`,0,1` is no edge, so it is always a header."""
    return not row.cells[0] and row.cells[1:] in FRAME_HEADERS


def named_header(rows: list[Row]) -> int | None:
    """The position of a row that names the source and the target columns."""
    for position, row in enumerate(rows[:20]):
        # pandas calls a column without a name `0`.
        if any(is_number(cell) and cell != "0" for cell in row.cells) or not (ends := _ends(row)):
            continue
        # Vertices may be called `u` and `v`, or `node1` and `node2`: then they, or their like, occur again.
        stems = {row.cells[end].rstrip("0123456789") for end in ends}
        others = {cell.rstrip("0123456789") for other in rows if other is not row for cell in other.cells[:2]}
        below_an_edge = position and len(rows[position - 1].cells) == len(row.cells) == 2
        if is_plain_header(row) or (not below_an_edge and stems.isdisjoint(others)):
            return position
    return None


def is_plain_header(row: Row) -> bool:
    """Whether the row is a header even in a graph that has vertices of these names."""
    words = set(map(word, row.cells[:100]))
    return any(map(words.issuperset, _PLAIN_HEADERS)) or ("weight" in words and len(words) > 2)


def _ends(header: Row) -> list[int]:
    """The source and the target column, each by the plainest name for it, or neither."""
    words = list(map(word, header.cells[:100]))
    sources, targets = (
        [k for pattern in patterns for k, name in enumerate(words) if re.fullmatch(pattern, name)]
        for patterns in (_SOURCE, _TARGET)
    )
    return [sources[0], targets[0]] if sources and targets else []


def _changes_columns(comment: Row, width: int) -> bool:
    """Whether a comment is a header, as `numpy.savetxt` writes it, for other columns than `i j weight`."""
    if len(comment.cells) != width or not (ends := _ends(comment)):
        return False
    words = list(map(word, comment.cells))
    if ends != [0, 1]:
        return width > 2 and any(map(WEIGHT.fullmatch, words))
    return width > 3 or any(map(NO_WEIGHT.fullmatch, words[2:]))


def _first_edge(rows: list[Row], width: int) -> int:
    """The position below the titles, and below a header that has words where the edges have numbers."""
    body = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    numeric = [k for k in range(width) if 2 * sum(is_number(cells[k]) for cells in body) >= len(body)]
    for position, row in enumerate(rows):
        if not row.is_title:
            return position
        if len(row.cells) == width:
            if not numeric or not all(_COLUMN_NAME.fullmatch(row.cells[k] or "index") for k in numeric):
                return position
            if numeric[:2] != [0, 1]:  # Among names, a second row of words is an edge with a faulty weight.
                return position + 1
    return len(rows)


def _complete_header(row: Row, data: list[Row], separator: str | None, named: bool) -> list[str]:
    """A row with one cell fewer than the edges: R and pandas write no name above their row numbers."""
    quoted, spaced_out = data[0].text[0] == '"', row.text[0] == " " or max(map(len, row.cells)) <= 2
    if not (named or quoted or (", " not in row.text if separator else spaced_out)):
        return row.cells  # A title.
    firsts, seconds = ({cell for edge in data for cell in edge.cells[k : k + 1]} for k in (0, 1))
    if len(firsts) == len(data) and (all(map(str.isdecimal, firsts)) or (named and not firsts & seconds)):
        if len(row.cells) == 2 and is_number(data[0].cells[-1]) and not (quoted and _counts_rows(data)):
            _refuse(row, _ROW_NUMBERS)
        return ["", *row.cells]
    if not named:
        _refuse(row, "this could be a title, a header, or an edge without a weight: mend it, or remove it")
    return [*row.cells, "weight"] if len(row.cells) == 2 else row.cells


def _columns(header: Row, data: list[Row], reading: Reading) -> tuple[list[int], list[int]]:
    """The two columns of the ends, and that of the weights if there is one."""
    words = list(map(word, header.cells))
    columns, weight = list(range(len(words))), [k for k, name in enumerate(words) if WEIGHT.fullmatch(name)]
    may_be_index = words[0] in ("id", "idx", "n", "no", "nr", "row") or _may_be_numbered_pairs(data)
    if ends := _ends(header):
        if 0 not in ends + weight and not _AMOUNT.fullmatch(words[0]) and _counts_rows(data):
            del columns[0]
    elif len(words) > 2 and words[0] in ("", "index", "unnamed0") and data[0].cells[0].isdecimal():
        del columns[0]
    elif not words[0] and len(words) > 2:
        _refuse(header, "the first column has no name: name the columns source, target and weight")
    elif _POINTS.fullmatch(",".join(words)):
        _refuse(header, "this heads a list of points, not of edges")
    elif may_be_index and len(words) == 3 and not weight and not _AMOUNT.fullmatch(words[2]):
        _refuse(header, _ROW_NUMBERS)
    if not ends and len(columns) > 3:
        _refuse(header, _TOO_WIDE)
    ends = ends or [k for k in columns if k not in weight][:2]
    if len(ends) < 2 or len(weight) > 1:
        _refuse(header, "name one column each source, target and weight")
    reading.notes.append(f"The ends are the columns {' and '.join(quote(header.cells[k]) for k in ends)}.")
    others = [k for k in columns if k not in ends]
    if reading.format is None and any(GRAPH.fullmatch(words[k]) for k in others):
        _refuse(header, f"a column says which graph an edge belongs to: {ONE_GRAPH}")

    def is_numeric(k: int) -> bool:  # Also `$5` and `5 kg`, which are then refused with their line.
        return any(is_number(_UNIT.sub("", cell)) for row in data for cell in row.cells[others[k] :][:1])

    return ends, [others[k] for k in find_weights([header.cells[k] for k in others], is_numeric, reading)[:1]]


def _counts_rows(data: list[Row]) -> bool:
    firsts = [row.cells[0] for row in data]
    return len(data) > 1 and any(firsts == list(map(str, range(base, base + len(data)))) for base in (0, 1))


def _may_be_numbered_pairs(data: list[Row]) -> bool:
    """Whether the first column counts the rows, and the other two look more like a graph than it does."""
    if not _counts_rows(data) or not all(len(row.cells) == 3 and row.cells[2].isdecimal() for row in data):
        return False
    counts, sources, targets = (set(column) for column in zip(*(row.cells for row in data), strict=True))
    simple = len({frozenset(row.cells[1:]) for row in data if row.cells[1] != row.cells[2]}) == len(data)
    is_path = len(sources) == len(data) and bool(counts & sources)
    return simple and len(targets) > 1 and bool(sources & targets) and not is_path


def _refuse(row: Row, cause: str) -> NoReturn:
    raise InvalidInputError(f"line {row.line}: {cause}")
