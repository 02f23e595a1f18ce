"""A large spec, cut down for a list of jobs."""

import json
from typing import Any

LARGE_CHARACTERS = 32 * 2**10
"""A list shows smaller specs and choices whole."""
MOST_ITEMS = 100
MOST_CHARACTERS = 4 * 2**10


def abridged(node: Any) -> Any:
    """A long list keeps its first item, and ends in a mark for the rest. No request accepts that mark."""
    if isinstance(node, dict):
        if len(node) > MOST_ITEMS:
            return _omitted(len(node))
        return {name: abridged(value) for name, value in node.items()}
    if not isinstance(node, list):
        return node
    if len(node) <= MOST_ITEMS:
        items = [abridged(item) for item in node]
        if len(items) < 2 or len(json.dumps(items)) <= MOST_CHARACTERS:
            return items
    # An entry of `problems` may stand for `count` of them.
    count = sum(item.get("count", 1) if isinstance(item, dict) else 1 for item in node[1:])
    return [abridged(node[0]), _omitted(count)]


def _omitted(count: int) -> dict[str, object]:
    return {"omitted": True, "count": count}
