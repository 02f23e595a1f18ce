"""The starts of a fine-tuning job's problems."""

from collections.abc import Sequence
from itertools import groupby

from pydantic import JsonValue, TypeAdapter

from metavmc.engine.jobs.running import Running
from metavmc.engine.meta import matching
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.start import Starter
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.results import StartChoice
from metavmc.spec.starts import InitializationRef

_RUNS = TypeAdapter(list[tuple[int, StartChoice]])


class StartPicker:
    def __init__(self, spec: FineTune, job: Running) -> None:
        self._spec, self._job = spec, job
        self._loaded: dict[str, tuple[InitializationRef | None, Starter]] = {}

    def _load(self, ref: str) -> tuple[InitializationRef | None, Starter]:
        if ref not in self._loaded:
            info, start = load_start(self._job.context, ref)
            self._loaded[ref] = info.ref, start
        return self._loaded[ref]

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
            trial = matching.short_trial(
                self._job.backend, unless_auto(spec.hidden), unless_auto(spec.optimizer)
            )
            samples = unless_auto(spec.samples)
            chosen = matching.choose_starts(self._job.context, models, trial, spec.seed, steps, samples)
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
