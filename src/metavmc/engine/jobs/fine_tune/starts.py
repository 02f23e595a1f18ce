"""The starts of a fine-tuning job's problems."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from metavmc.engine.meta import matching
from metavmc.engine.meta.search_matching import SearchPicker
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Entry
from metavmc.engine.quantum.candidates import hamiltonian_for
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.context import starts_until
from metavmc.engine.vmc.start import Starter
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Coloring, Pauli, Problem
from metavmc.spec.results import StartChoice
from metavmc.spec.settings import Part
from metavmc.spec.starts import NOT_STORED, Initialization, InitializationRef

_TRIAL_PROBLEMS = 4
_GOLDEN_RATIO = 0.6180339887498949

_Options = tuple[str, ...]
"""The names of the starts that fit a problem."""


class StartPicker:
    """With `auto`, the problems that the same starts fit share one trial.

    It takes its problems from the whole job, so that the choice does not depend on batches or parts,
    and each choice is pinned for the whole job.
    """

    def __init__(self, spec: FineTune, job: JobResources, entries: Sequence[Entry], part: Part) -> None:
        self._spec, self._job, self._entries = spec, job, entries
        if spec.initialization == "auto":
            self._until = part.starts_until or starts_until(job.context)
        self._loaded: dict[str, tuple[InitializationRef | None, Starter]] = {}
        self.searches = SearchPicker(job.context, spec.initialization, lambda: self._stored)
        self._chosen: dict[_Options, StartChoice] = {}
        self._options_by_index: dict[int, _Options] = {}

    @cached_property
    def _stored(self) -> list[Initialization]:
        return [info for info in self._job.context.list_initializations() if info.created_at <= self._until]

    def _options(self, problem: Problem) -> _Options:
        if isinstance(problem, Coloring):  # It has no wavefunction.
            return ()
        network = self._spec.quantum.network if problem.type == "pauli" else "auto"
        fitting, _ = matching.shortlist(
            [info for info in self._stored if network in ("auto", info.network)], problem
        )
        return fallback_start(problem)[0], *(info.label for info in fitting)

    def _alike(self, options: _Options, at_hand: Sequence[SpinModel]) -> Iterator[SpinModel | None]:
        """The job's problems in an order that spreads over the list, with None where the options differ."""
        # Under a time limit there may be no time to load others, and the result is not repeatable anyway.
        loads = len(at_hand) < len(self._entries) and self._spec.time_limit is None
        count = len(self._entries if loads else at_hand)
        for index in np.argsort(np.arange(count) * _GOLDEN_RATIO % 1).tolist():
            if loads:
                yield self._model_if_alike(index, options)
            else:
                yield at_hand[index] if self._options(at_hand[index].problem) == options else None

    def _model_if_alike(self, index: int, options: _Options) -> SpinModel | None:
        if self._options_by_index.get(index, options) == options:
            with suppress(MetaVMCError):  # Its own batch reports that.
                problem = self._entries[index].load()
                if self._options_by_index.setdefault(index, self._options(problem)) != options:
                    return None
                if isinstance(problem, Pauli):
                    return hamiltonian_for(problem, self._spec.quantum)
                return SpinModel.of(problem)
        return None

    def _choose(self, problem: Problem, at_hand: Sequence[SpinModel], steps: int) -> StartChoice:
        def choose() -> JsonValue:
            fitting = [info for info in self._stored if info.label in options]
            choice = matching.only_choice(fitting, problem)
            choice = choice or self._try(fitting, self._alike(options, at_hand), steps)
            return choice.model_dump(mode="json")

        if (options := self._options(problem)) not in self._chosen:
            pinned = self._job.context.pinned(f"start among {', '.join(options)}", choose)
            self._chosen[options] = StartChoice.model_validate(pinned)
        return self._chosen[options]

    def _try(
        self, fitting: Sequence[Initialization], alike: Iterator[SpinModel | None], steps: int
    ) -> StartChoice:
        spec, tried, seen = self._spec, list[SpinModel](), 0
        for model in alike:
            stop_point()
            seen += 1
            tried += [model] if model else []
            if len(tried) == _TRIAL_PROBLEMS:
                break
        trial = matching.short_trial(self._job.backend, unless_auto(spec.hidden), unless_auto(spec.optimizer))
        in_sum = steps * len(self._entries) * len(tried) / seen
        return matching.choose_start(
            self._job.context, fitting, tried, trial, spec.seed, in_sum, unless_auto(spec.samples)
        )

    def _load(self, ref: str) -> tuple[InitializationRef | None, Starter]:
        if ref not in self._loaded:
            info, start = load_start(self._job.context, ref)
            self._loaded[ref] = info.ref, start
        return self._loaded[ref]

    @property
    def named(self) -> str | None:
        """The start that the request names, as users call it."""
        if (ref := self._spec.initialization) in NOT_STORED:
            return None if ref == "auto" else ref
        stored, _ = self._load(ref)
        return stored.label if stored else ref

    def pick(self, models: Sequence[SpinModel], steps: int) -> list[StartChoice]:
        """For problems that will be tuned for `steps` steps. A trial has stop points."""
        if (ref := self._spec.initialization) == "auto":
            return [self._choose(model.problem, models, steps) for model in models]
        stored = None if ref == "random" else self._load(ref)[0]
        return [StartChoice(initialization=stored, reason="the request names it")] * len(models)

    def load(self, choice: StartChoice | None, problem: Problem) -> Starter:
        if choice and choice.initialization:
            return self._load(choice.initialization.id)[1]
        return random_start(problem) if self._spec.initialization == "random" else fallback_start(problem)[1]
