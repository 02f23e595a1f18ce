"""The starts of a fine-tuning job's problems."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby

import numpy as np
from pydantic import JsonValue, TypeAdapter

from metavmc.engine.jobs.running import Running
from metavmc.engine.meta import matching
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Entry
from metavmc.engine.quantum.contest import hamiltonian_for
from metavmc.engine.vmc.start import Starter
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Coloring, Pauli, Problem
from metavmc.spec.results import StartChoice
from metavmc.spec.settings import Part
from metavmc.spec.starts import NOT_STORED, Initialization, InitializationRef

_RUNS = TypeAdapter(list[tuple[int, StartChoice]])
_TRIAL_PROBLEMS = 4
_GOLDEN_RATIO = 0.6180339887498949

_Kin = tuple[str, ...]
"""Names the starts that fit a problem."""


class StartPicker:
    """With `auto`, the problems that the same starts fit share one trial.

    It takes its problems from the whole job, so that the choice does not depend on waves or parts.
    """

    def __init__(self, spec: FineTune, job: Running, entries: Sequence[Entry], part: Part) -> None:
        self._spec, self._job, self._entries, self._part = spec, job, entries, part
        self._loaded: dict[str, tuple[InitializationRef | None, Starter]] = {}
        self._chosen: dict[_Kin, StartChoice] = {}
        self._kin_by_index: dict[int, _Kin] = {}

    @cached_property
    def _stored(self) -> list[Initialization]:
        until, stored = self._part.starts_until, self._job.context.list_initializations()
        return [info for info in stored if not until or info.created_at <= until]

    def _kin(self, problem: Problem) -> _Kin:
        if isinstance(problem, Coloring):  # It has no wavefunction.
            return ()
        return fallback_start(problem)[0], *(info.id for info in matching.shortlist(self._stored, problem)[0])

    def _relatives(self, kin: _Kin, at_hand: Sequence[SpinModel]) -> Iterator[SpinModel | None]:
        """The job's problems in an order that spreads over the list, with None for those of other kin."""
        # Under a time limit there may be no time to load others, and the result is not repeatable anyway.
        loads = len(at_hand) < len(self._entries) and self._spec.time_limit is None
        count = len(self._entries if loads else at_hand)
        for index in np.argsort(np.arange(count) * _GOLDEN_RATIO % 1).tolist():
            if loads:
                yield self._model_if_kin(index, kin)
            else:
                yield at_hand[index] if self._kin(at_hand[index].problem) == kin else None

    def _model_if_kin(self, index: int, kin: _Kin) -> SpinModel | None:
        if self._kin_by_index.get(index, kin) == kin:
            with suppress(MetaVMCError):  # Its own wave reports that.
                problem = self._entries[index].load()
                if self._kin_by_index.setdefault(index, self._kin(problem)) != kin:
                    return None
                if isinstance(problem, Pauli):
                    return hamiltonian_for(problem, self._spec.quantum)
                return SpinModel.of(problem)
        return None

    def _choose(self, problem: Problem, at_hand: Sequence[SpinModel], steps: int) -> StartChoice:
        if (kin := self._kin(problem)) not in self._chosen:
            fitting = [info for info in self._stored if info.id in kin]
            choice = matching.uncontested(fitting, problem)
            self._chosen[kin] = choice or self._try(fitting, self._relatives(kin, at_hand), steps)
        return self._chosen[kin]

    def _try(
        self, fitting: Sequence[Initialization], relatives: Iterator[SpinModel | None], steps: int
    ) -> StartChoice:
        spec, tried, seen = self._spec, list[SpinModel](), 0
        for model in relatives:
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

    def pick(
        self, models: Sequence[SpinModel], first: int, steps: int
    ) -> tuple[list[StartChoice], list[Starter]]:
        """The starts of the problems from index `first` on, which will be tuned for `steps` steps."""
        spec = self._spec
        if spec.initialization == "random":
            named = StartChoice(initialization=None, reason="the request names it")
            return [named] * len(models), [random_start(model.problem) for model in models]
        if spec.initialization != "auto":
            ref, start = self._load(spec.initialization)
            return [StartChoice(initialization=ref, reason="the request names it")] * len(models), [
                start
            ] * len(models)

        def choose() -> JsonValue:
            chosen = (self._choose(model.problem, models, steps) for model in models)
            runs = [(len(list(run)), choice) for choice, run in groupby(chosen)]
            recorded: JsonValue = _RUNS.dump_python(runs, mode="json")
            return recorded

        runs = _RUNS.validate_python(self._job.context.pinned(f"starts from problem {first}", choose))
        choices = [choice for count, choice in runs for _ in range(count)]
        return choices, [
            (
                self._load(choice.initialization.id)
                if choice.initialization
                else fallback_start(model.problem)
            )[1]
            for choice, model in zip(choices, models, strict=True)
        ]
