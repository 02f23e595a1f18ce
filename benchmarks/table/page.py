"""Rows as Markdown, and their place in the manual."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
HEADER = (
    "| Case | Size | Time | Memory, MB | Growth, of work | Best peer | Its time | Ratio | Notes |\n"
    "|---|--:|--:|--:|--:|---|--:|--:|---|\n"
)
_GROWTH_TOLERANCE = 1.3


def lines(rows):
    """One line for each `case, size, figures`. A loss to a peer, or to the growth of the work, is bold."""
    before = {}
    for case, size, figures in rows:
        if isinstance(figures, str):
            cells, before[case.name] = [""] * 6 + [f"**{figures}**"], None
        else:
            growth, before[case.name] = _growth(before.get(case.name), figures), figures
            cells = [_duration(figures.seconds), f"{max(0, figures.megabytes):,.0f}", growth, *_peer(figures)]
            cells.append(figures.note)
        cells = [
            case.name,
            f"{size:,} {case.unit.removesuffix('s' * (size == 1))}" if case.unit else "",
            *cells,
        ]
        yield "| " + " | ".join(re.sub(r"[|\n]", " ", cell) for cell in cells) + " |\n"


def write(new, cases, page=PAGE):
    """Put the lines in place of those of the same cases, in the order of `cases`."""
    above, below = page.read_text().split(HEADER)
    table = re.match(r"(\|.*\n)*", below)[0]
    groups = _by_case(table.splitlines(keepends=True)) | _by_case(new)
    kept = [line for case in cases for line in groups.get(case.name, ())]
    page.write_text(above + HEADER + "".join(kept) + below[len(table) :])


def _by_case(table):
    groups = {}
    for line in table:
        groups.setdefault(line.split("|")[1].strip(), []).append(line)
    return groups


def _duration(seconds):
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{_rounded(value)} {unit}"


def _rounded(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2g}"


def _growth(smaller, larger):
    if not (smaller and smaller.work and larger.work):
        return ""
    time, work = larger.seconds / smaller.seconds, larger.work / smaller.work
    text = f"{_rounded(time)}x, of {_rounded(work)}x"
    return f"**{text}**" if time > _GROWTH_TOLERANCE * work else text


def _peer(figures):
    if not figures.peers:
        return "none", "", ""
    name = min(figures.peers, key=figures.peers.get)
    ratio = figures.peers[name] / figures.seconds
    return name, _duration(figures.peers[name]), f"**{ratio:.2g}**" if ratio < 1 else _rounded(ratio)
