"""Edge lists under any names: CSV and its kin, SNAP's files and NetworkX's."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Indices, Reading, from_ids, quote, refuse_first, whole_numbers
from metavmc.formats.frames import above_row_numbers, begins_with_header, counts_columns
from metavmc.formats.names import NO_WEIGHT, SOURCE, TARGET, WEIGHT, WHOLE, column_word, typed_names
from metavmc.formats.table import Row, Table, is_number

SNAP_SIZES = re.compile(r"(?m)^# *Nodes: *\d+\s+Edges: *(\d{1,18})")
# Among names, `#python` may be a vertex, so only these begin a comment.
_CLEAR_COMMENTS = ("# ", "#\t", "##", "% ", "%\t", "%%")
_PLAIN_HEADERS = (("source", "target"), ("from", "to"), ("u", "v", "w"), ("i", "j", "w"))
_TOO_WIDE = (
    "more than three columns are either an edge list, whose header names source, target and weight, "
    "or a square matrix, whose rows and columns have the same names or none"
)
_PIECE = 2**16
_LEADING_ZERO = re.compile(r"0(?<![\d.+-]0)\d")


def read_snap(text: str, reading: Reading) -> Entries:
    entries = _read_rows(_without_attribute_dicts(text), reading)
    sizes = SNAP_SIZES.search(text, 0, 2**16)
    if sizes and entries.lines is not None and len(entries.lines) < int(sizes[1]):
        raise InvalidInputError(
            f"line {entries.lines[-1]}: the file ends after {len(entries.lines):,} edges, but its header "
            f"announces {int(sizes[1]):,}: it may be cut off; format csv reads it as it is"
        )
    return entries


def read_edge_list(text: str, reading: Reading) -> Entries:
    plain = _without_attribute_dicts(text)
    entries = _read_rows(plain, reading)
    if plain is text and begins_with_header(text, entries, reading):
        entries = _read_rows(text, replace(reading, notes=[]), headed=True)
    return replace(entries, terms_like=plain is text)


def _read_rows(text: str, reading: Reading, headed: bool = False) -> Entries:
    table = Table(text)
    rows = table.peek()
    numbered = bool(rows) and all(map(is_number, rows[-1].cells[:2]))
    if not numbered and ("#" in text or "%" in text):
        table = Table(text, _CLEAR_COMMENTS)
        rows = table.peek()
    if not rows:
        raise InvalidInputError("the file holds no edges")
    headed = headed or above_row_numbers(rows[0])
    skipped, width = (rows[:1], len(rows[0].cells)) if headed else _above_the_data(rows)
    header = skipped[-1] if skipped and len(skipped[-1].cells) == width else None
    ends, weight = _columns(header, rows[len(skipped) :], width, reading)
    table.skip(skipped, reading)
    if numbered and not _has_leading_zero(text):
        if entries := _numbered(table, width, ends, weight):
            return entries
        table = Table(text)
        table.skip(skipped)
    names, positions, values, lines = table.named_rows(width, ends, weight)
    names, positions = _merge_equivalent(names, positions)
    _check_names(names, positions, lines, reading, named_header(rows) is not None)
    _check_first_rows(skipped, width, names, positions, lines, bool(weight))
    weights = values[0] if weight else np.ones(len(lines))
    return Entries(len(names), positions[:, 0], positions[:, 1], weights, typed_names(names), lines)


def named_header(rows: list[Row]) -> int | None:
    """The position of a row that names the source and the target columns."""
    for position, row in enumerate(rows[:20]):
        if any(map(is_number, row.cells)):
            continue
        ends = [cell for end in (SOURCE, TARGET) for cell in _matching(end, row.cells[:100])[:1]]
        if len(ends) < 2:
            continue
        if _is_plain_header(row):
            return position
        # Vertices may be called `u` and `v`, or `node1` and `node2`: then they, or their like, occur again.
        stems = {end.rstrip("0123456789") for end in ends}
        others = [cell for other in rows if other is not row for cell in other.cells[:2]]
        below_an_edge = position and len(rows[position - 1].cells) == len(row.cells) == 2
        if not below_an_edge and not any(cell.rstrip("0123456789") in stems for cell in others):
            return position
    return None


def _matching(pattern: re.Pattern[str], cells: list[str]) -> list[str]:
    return [cell for cell in cells if pattern.fullmatch(column_word(cell))]


def _is_plain_header(row: Row) -> bool:
    """Whether the row is a header even in a graph that has vertices of these names."""
    words = set(map(column_word, row.cells[:100]))
    return any(map(words.issuperset, _PLAIN_HEADERS)) or ("weight" in words and len(words) > 2)


def _without_attribute_dicts(text: str) -> str:
    """`networkx.write_edgelist` ends each line in a dict, such as `{'weight': 2}` or `{}`."""
    if not text[-100:].rstrip().endswith("}") or not re.search(r" \{(\}|'\w+': )", text[: 2**16]):
        return text

    def weight(attributes: re.Match[str]) -> str:
        found = re.search(r"'weight': (?:np\.\w+\()?([^,)}]+)", attributes[0])
        return " " + (found[1] if found else "1") if attributes[0].rstrip().endswith("}") else attributes[0]

    return re.sub(r" \{.*", weight, text)


def _above_the_data(rows: list[Row]) -> tuple[list[Row], int]:
    """The titles and the header, and the number of columns."""
    body = rows[len(rows) // 2 :]
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    if (position := named_header(rows)) is not None:
        named = len(rows[position].cells)
        return rows[: position + 1], 3 if (named, width) == (2, 3) else named
    if width < 2:
        raise InvalidInputError(f"line {body[0].line}: expected an edge, found {quote(body[0].cells[0])}")
    body = [row for row in body if len(row.cells) == width]
    numeric = [k for k in range(width) if 2 * sum(is_number(row.cells[k]) for row in body) >= len(body)]

    def is_title(row: Row) -> bool:
        if len(row.cells) != width:
            return not row.numeric
        return bool(numeric) and not any(is_number(row.cells[k]) for k in numeric)

    return list(takewhile(is_title, rows)), width


def _columns(
    header: Row | None, data: list[Row], width: int, reading: Reading
) -> tuple[list[int], list[int]]:
    """The two columns of the ends, and that of the weights if there is one."""
    if header is None:
        if width > 3:
            raise InvalidInputError(f"line {data[0].line}: {_TOO_WIDE}")
        return [0, 1], [2][: width - 2]
    words = list(map(column_word, header.cells))

    def called(pattern: re.Pattern[str]) -> list[int]:
        return [column for column, word in enumerate(words) if pattern.fullmatch(word)]

    ends, weight = called(SOURCE)[:1] + called(TARGET)[:1], called(WEIGHT)
    if len(ends) < 2:
        # A data frame puts its row numbers first, under no name.
        unnamed = [0] if width > 2 and not words[0] and all(row.cells[0].isdigit() for row in data) else []
        if width - len(unnamed) > 3:
            raise InvalidInputError(f"line {header.line}: {_TOO_WIDE}")
        ends = [column for column in range(width) if column not in weight + unnamed][:2]
    if not weight:
        others = [column for column in range(width) if column not in ends + called(NO_WEIGHT)]
        weight = [k for k in others if any(is_number(cell) for row in data for cell in row.cells[k : k + 1])]
    if len(ends) < 2 or len(weight) > 1:
        raise InvalidInputError(f"line {header.line}: name one column each source, target and weight")
    weights = (
        f"The weights are the column {quote(header.cells[weight[0]])}." if weight else "Every weight is 1."
    )
    reading.notes.append(
        f"The ends are the columns {' and '.join(quote(header.cells[k]) for k in ends)}. {weights}"
    )
    return ends, weight


def _has_leading_zero(text: str) -> bool:
    """The search is slow, and needless where no zero stands between a separator and a digit."""
    for start in range(0, len(text), _PIECE):
        end = start + _PIECE + 2
        codes = np.frombuffer(f"{'' if start else ' '}{text[start:end]}".encode(errors="replace"), np.uint8)
        before, after = codes[:-2], codes[2:]
        likely = (
            (codes[1:-1] == ord("0")) & (after >= ord("0")) & (before - ord("0") > 9) & (before != ord("."))
        )
        if likely.any() and _LEADING_ZERO.search(text, start, end):
            return True
    return False


def _numbered(table: Table, width: int, ends: list[int], weight: list[int]) -> Entries | None:
    """The quick way, if all the names turn out to be whole numbers that a float holds exactly."""
    with suppress(InvalidInputError):
        columns, lines = table.numbers(width, ends=ends)
        if len(lines) and (ids := whole_numbers([columns[k] for k in ends], 1 - 2**53, 2**53 - 1)):
            return from_ids(ids, columns[weight[0]] if weight else np.ones(len(lines)), lines)
    return None


def _merge_equivalent(names: list[str], positions: Indices) -> tuple[list[str], Indices]:
    """An accented letter is the same as one character or as two. The first spelling is kept."""
    if unicodedata.is_normalized("NFC", "\n".join(names)):
        return names, positions
    firsts: dict[str, int] = {}
    same = [firsts.setdefault(unicodedata.normalize("NFC", name), k) for k, name in enumerate(names)]
    return [names[k] for k in firsts.values()], np.unique(same, return_inverse=True)[1][positions]


def _check_names(
    names: list[str], positions: Indices, lines: Indices, reading: Reading, headed: bool
) -> None:
    """Refuse names that are more likely a gap, a comment or damage."""

    def refuse(wrong: list[bool], message: str) -> None:
        if not any(wrong):
            return
        ends = positions.ravel()
        refuse_first(
            np.array(wrong)[ends], lambda k: f"line {lines[k // 2]}: {quote(names[ends[k]])} {message}"
        )

    joined = "\n" + "\n".join(names) + "\n"
    if "\n\n" in joined:
        refuse([not name for name in names], "is no name: an end of the edge is missing")
    if "\0" in joined or "\ufffd" in joined:
        refuse(
            ["\0" in name or "\ufffd" in name for name in names], "is not UTF-8 text: save the file as UTF-8"
        )
    if "\n#" in joined or "\n%" in joined:
        marked = [name[0] in "#%" for name in names]
        if not np.array(marked)[positions[:, 1]].any():
            refuse(marked, "could be a name or begin a comment: put a blank after the sign of a comment")
    if reading.format == "csv":
        return
    advice = "mend it, put # before a title, or give format csv to keep it as a name"
    if len(lines) > 2 and any(map(WHOLE.fullmatch, names[:4])):
        stray = [not WHOLE.fullmatch(name) for name in names]
        if np.array(stray)[positions].any(axis=1).sum() <= max(1, len(lines) // 100):
            refuse(stray, f"is no whole number, unlike the other names: {advice}")
    if not headed and all(map(is_number, names)):
        refuse([not name.lstrip("-").isdigit() for name in names], f"looks like a weight: {advice}")
    folded = unicodedata.normalize("NFKC", joined).casefold().replace(".\n", "\n").split("\n")[1:-1]
    if len(set(folded)) < len(names):
        firsts: dict[str, int] = {}
        alike = [firsts.setdefault(name, k) != k and len(name) > 2 for k, name in enumerate(folded)]
        refuse(alike, f"differs from an earlier name only in letter case, width or a full stop: {advice}")


def _check_first_rows(
    skipped: list[Row], width: int, names: list[str], positions: Indices, lines: Indices, weighted: bool
) -> None:
    """No edge may be lost as a title, and no header may become an edge."""
    vertices = {cell for row in skipped for cell in row.cells[:2]}.intersection(names)
    for row in skipped:
        if _is_plain_header(row):
            if len(row.cells) == 2 and vertices.issuperset(row.cells):
                again = (positions == list(map(names.index, row.cells))).all(axis=1)
                refuse_first(again, lambda k: f"line {lines[k]}: the header is repeated")
        elif 2 <= len(row.cells) <= width and vertices & set(row.cells[:2]) and not counts_columns(row):
            raise InvalidInputError(
                f"line {row.line}: {quote(row.cells)} names a vertex, but is not like the edges below it: "
                "mend it, or remove it if it is a header"
            )
    has_header = skipped and len(skipped[-1].cells) == width
    if not (weighted or has_header or is_number(names[0])) and len(lines) > 1 and positions[1:].min() > 1:
        raise InvalidInputError(
            f"line {lines[0]}: {quote(names[:2])} could be a header or an edge: "
            "make the first line name the columns source and target"
        )
