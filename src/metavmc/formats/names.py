"""What the names of vertices, columns and edge attributes mean, in every format."""

import re
from collections.abc import Callable, Hashable, Sequence

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Reading, quote

WHOLE = re.compile(r"0|-?[1-9][0-9]{0,19}")
"""A name that is the same as a number. `007` is not."""
WEIGHT = re.compile(r"(edge)?(weights?|wt|w)|gewicht|poids|peso")
GRAPH = re.compile(r"(graph|network|instance)(id|name|no|number)?")
"""A column that says which of several graphs an edge belongs to."""
NO_WEIGHT = re.compile(
    rf"|{GRAPH.pattern}|unnamed0\d*|level0|index|(networkx)?key|(edge|su)?id|type|label|name|colou?r|group|directed"
    r"|year|time(stamp|set)?|date|start|end|(source|target)(id|port)?"
)


def word(name: object) -> str:
    """A column's or an attribute's name without its letter case, punctuation or unit."""
    return re.sub(r"[\W_]", "", re.split(r"(?<=\w) *[(\[]", str(name)[:100].lower())[0])


def typed_names(names: Sequence[str]) -> Sequence[Hashable]:
    """Whole numbers if all the names are, or else the names as they were written."""
    return list(map(int, names)) if all(map(WHOLE.fullmatch, names)) else names


def find_weights(names: Sequence[object], is_numeric: Callable[[int], bool], reading: Reading) -> list[int]:
    """Which columns or attributes hold the weights: `weight`, then `value`, or else the only numeric one."""
    words = list(map(word, names))
    found = [k for k, name in enumerate(words) if WEIGHT.fullmatch(name)]
    found.sort(key=lambda k: names[k] != "weight")
    found += [k for k, name in enumerate(words) if name == "value"]
    if not found and reading.colors is None:
        found = [k for k, name in enumerate(words) if not NO_WEIGHT.fullmatch(name) and is_numeric(k)]
        if len(found) > 1:
            raise InvalidInputError(
                f"the weights could be any of {quote([names[k] for k in found])}: name one column or edge "
                "attribute weight. For a graph in memory, to_problem takes its name, or weight=None"
            )
    reading.notes.append(f"The weights are {quote(names[found[0]])}." if found else "Every weight is 1.")
    return found
