"""The blocks of a summary. Each medium draws the kinds of block that it can, in their order."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Flag
from typing import Literal, TypeAlias

from metavmc.spec.problems import Label
from metavmc.spec.starts import Estimate
from metavmc.summary.values import Value


class Medium(Flag):
    TERMINAL = 1
    PAGE = 2
    FIGURE = 4


TERMINAL, PAGE, FIGURE = Medium
EVERYWHERE = TERMINAL | PAGE | FIGURE


@dataclass
class Part:
    _: KW_ONLY
    on: Medium = EVERYWHERE
    """The media that show it."""
    part: str = field(init=False)
    """The name of its class, for readers of the JSON."""

    def __post_init__(self) -> None:
        self.part = type(self).__name__


Blocks: TypeAlias = Sequence[Part | None]


@dataclass
class Lines(Part):
    """Sentences for a terminal, where a page has tiles and cards."""

    lines: Sequence[Value]
    on: Medium = field(default=TERMINAL, kw_only=True)


@dataclass
class Heading(Part):
    text: str
    on: Medium = field(default=PAGE, kw_only=True)


@dataclass
class Notice(Part):
    """A verdict, a warning or notes. A terminal prints only the points."""

    tone: Literal["good", "warning", "bad", "plain"]
    title: Value = None
    text: str | None = None
    points: Sequence[str] = ()
    is_verdict: bool = False
    """A page then folds away all but the first points."""


@dataclass
class Fact(Part):
    title: str
    value: Value
    remark: Value = None
    """Shown under a tile."""
    name: str | None = None
    """In a terminal. By default the title in lower case."""


@dataclass
class Facts(Part):
    """On a page, a card if it has a title, and otherwise a row of tiles."""

    facts: Sequence[Fact]
    title: str | None = None
    about: str | None = None


@dataclass
class Column(Part):
    title: str
    cells: Sequence[Value]
    hint: str | None = None
    name: str | None = None
    """In a terminal. By default the title in lower case."""
    numeric: bool = False
    """Whether a page sets it as numbers, even if it holds none."""
    aligned: bool = False
    """Whether a page gives its bare floats one number of decimals."""


@dataclass
class Export:
    """A CSV file that the page makes from one of the result's lists."""

    rows: str
    """The name of the list, and of the file."""
    columns: dict[str, str]
    """Each column's path in a row, such as `energy.mean`. The path `index` numbers the rows."""


@dataclass
class Table(Part):
    title: str
    columns: Sequence[Column]
    about: str | None = None
    export: Export | None = None
    page_rows: int = 15
    is_cut: bool = False
    """Whether it has more rows than the context asked for."""
    chooses: bool = False
    """Whether a row can be chosen, to show its problem in full."""


@dataclass
class Axis:
    title: str
    log: bool = False
    whole: bool = False
    """Whether it counts. It then shows 0 even if it is logarithmic."""
    range: tuple[float, float] | None = None
    names: Sequence[str] | None = None
    """Of the places 0, 1, 2 and so on."""
    inverse: str | None = None
    """The title of 1 / x, if a page should offer that axis too."""
    log_above: float | None = None
    """Makes a figure's axis linear up to here, and logarithmic beyond."""


@dataclass
class Series(Part):
    name: str
    color: int | None = 0
    """A place in the palette, or None for grey."""
    style: Literal["line", "dashed", "steps", "joined", "points"] = "line"
    coldness: float | None = None
    """From 0 to 1. If given, it sets the colour."""
    unlisted: bool = False
    """Whether it has no entry in the legend, since it goes with another series of this name."""
    level: float | None = None
    """For a dashed line across the chart, in place of points."""
    x: Sequence[float] = ()
    y: Sequence[float] = ()
    error: Sequence[float] | None = None
    hollow: Sequence[bool] | None = None
    """The points that did not converge."""
    edges: Sequence[float] | None = None
    """Of a histogram's bins."""

    def through(self, points: Iterable[tuple[float, float | Estimate | None]]) -> "Series":
        """Take these as its x and y, without those that have no y."""
        known = [(x, y) for x, y in points if y is not None]
        self.x = [x for x, _ in known]
        self.y = [y.mean if isinstance(y, Estimate) else y for _, y in known]
        if any(isinstance(y, Estimate) for _, y in known):
            self.error = [y.error if isinstance(y, Estimate) else 0 for _, y in known]
        return self

    def marking(self, failed: set[float]) -> "Series":
        """Make the points at these x hollow."""
        self.hollow = [x in failed for x in self.x] if failed.intersection(self.x) else None
        return self


@dataclass
class Stretch:
    """Steps that a chart shades."""

    name: str
    first: float
    last: float


@dataclass
class Chart(Part):
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    about: str | None = None
    footer: str | None = None
    """What the marks cannot be read without. Unlike `about`, a figure has it too."""
    stages: Sequence[Stretch] = ()
    scale: Literal["linear", "log"] | None = None
    """If given, a page offers both scales of x, and begins with this one."""
    is_coming: bool = False
    """Whether a page keeps its place while it has no points."""


@dataclass
class Solution(Part):
    """A picture of one problem's answer."""

    index: int
    type: str
    n: int
    value: float | None
    solution: Sequence[int]
    labels: Sequence[Label] | None


@dataclass
class Draws(Part):
    """A picture of a sampling job's states, which the page fetches."""

    problems: Sequence[tuple[str, int, list[bool]]]
    """Each one's type, its size, and whether it converged at each temperature."""
    temperatures: Sequence[str]


@dataclass
class Row(Part):
    """Blocks that a page sets side by side."""

    blocks: Blocks


@dataclass
class Choice(Part):
    """Rows or sections, of which a page shows one at a time, and a figure all."""

    label: str
    options: dict[str, Blocks]
    card: str | None = None
    """If each option is one chart: the title of the card that they share."""


@dataclass
class Summary:
    blocks: Blocks = ()
    headline: Value = None
    """The outcome in a few words, for a list of jobs."""
    caption: str | None = None
    """The title of the figure."""
    doubt: str | None = None
    """Why a job that succeeded still falls short of what was asked, if it does."""


def notes(texts: Sequence[str], on: Medium = EVERYWHERE) -> Notice | None:
    return Notice("plain", points=texts, on=on) if texts else None


def verdict(converged: bool, title: Value, meaning: str, reasons: Sequence[str] = ()) -> Notice:
    return Notice("good" if converged else "warning", title, meaning, reasons, is_verdict=True, on=PAGE)
