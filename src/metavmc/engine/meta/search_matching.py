"""Choosing among the stored starts' learned searches."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from metavmc.engine.meta.learned_search import Guidance, LearnedSearch, may_fit
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime.context import Context
from metavmc.spec.results import StartChoice
from metavmc.spec.starts import NOT_STORED, Initialization

_MOST_TRIED = 4


class SearchPicker:
    """With `auto`, it tries the newest few starts of about the problem's size. The best pool wins."""

    def __init__(self, context: Context, ref: str, stored: Callable[[], Sequence[Initialization]]) -> None:
        """`stored` gives the starts that `auto` may choose, newest first."""
        self._context, self._ref, self._stored = context, ref, stored
        self._loaded: dict[str, LearnedSearch] = {}

    @cached_property
    def _starts(self) -> list[Initialization]:
        """Of each name, only the newest version."""
        if self._ref not in NOT_STORED:
            info, weights = self._context.load_initialization(self._ref)
            self._loaded[info.id] = LearnedSearch.of(info.search, weights)
            return [info]
        newest: dict[str, Initialization] = {}
        for info in self._stored() if self._ref == "auto" else ():
            newest.setdefault(info.name, info)
        return list(newest.values())

    def _load(self, info: Initialization) -> LearnedSearch:
        if info.id not in self._loaded:
            self._loaded[info.id] = LearnedSearch.of(
                info.search, self._context.load_initialization(info.id)[1]
            )
        return self._loaded[info.id]

    def pick(self, model: SpinModel) -> tuple[StartChoice, Guidance] | None:
        """None if no start comes into question. A named start that is of no use gives its reason."""
        is_named = self._ref != "auto"
        starts = [info for info in self._starts if info.search and (is_named or may_fit(info.search, model))]
        tried = [(info, self._load(info).guidance(model)) for info in starts[:_MOST_TRIED]]
        if useful := [(info, found) for info, found in tried if found.plan or found.states]:
            info, found = min(
                useful, key=lambda pair: pair[1].states[0].energy if pair[1].states else math.inf
            )
            return StartChoice(initialization=info.ref, reason=found.reason), found
        if not tried:
            return None
        info, found = tried[0]
        return StartChoice(
            initialization=None, reason=f"{info.label} was passed over, since {found.reason}"
        ), found
