"""Choosing among the stored starts, by a short trial on the problems themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from numpy.random import Generator

from metavmc.engine.context import Context
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.meta.stored import fallback_start, load_start
from metavmc.engine.meta.trials import Score, Trial
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.vmc.start import Starter
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.problems import Problem
from metavmc.spec.results import Candidate, StartChoice
from metavmc.spec.starts import BUILTIN, Initialization, InitializationRef

TRIAL_STEPS = 8
MOST_CANDIDATES = 32
_MOST_TRIAL_PROBLEMS = 4
_FREE_WORK = 3e8
"""A trial this small takes some tens of milliseconds, and always runs."""


@dataclass(frozen=True)
class Contender:
    initialization: InitializationRef | None
    start: Starter
    scores: list[Score] | None
    name: str

    @property
    def energy(self) -> float:
        return fmean(score.energy for score in self.scores) if self.scores else float("inf")


def short_trial(backend: Backend, hidden: int | None, optimizer: Optimizer | None = None) -> Trial:
    return Trial(TRIAL_STEPS, None, backend, hidden, optimizer, with_start=True, thrift=2)


def trial_stream(seed: int, index: int) -> Generator:
    return stream(seed, Purpose.TRIAL, index)


def shortlist(
    stored: Sequence[Initialization], problem: Problem
) -> tuple[list[Initialization], list[Candidate]]:
    """The starts worth a trial, and the others with the reason. `stored` is newest first."""
    builtin = next((info for info in stored if info.name == BUILTIN), None)
    fitting: list[Initialization] = []
    others = []
    for info in stored:
        reason = info.misfit(problem.type, problem.n, problem.labels)
        if info is not builtin and info.name == BUILTIN:
            reason = "a newer version replaces it"
        elif info is not builtin and not reason and len(fitting) >= MOST_CANDIDATES:
            reason = f"only the {MOST_CANDIDATES} newest starts that fit are tried"
        if reason:
            others.append(Candidate(initialization=info.ref, score=None, reason=f"not tried: {reason}"))
        else:
            fitting.append(info)
    return fitting, others


def rank(
    context: Context, fitting: Sequence[Initialization], models: Sequence[SpinModel], trial: Trial, seed: int
) -> list[Contender]:
    """The given starts and the fallback, best first."""
    fitting = sorted(fitting, key=lambda info: info.name != BUILTIN)  # It wins ties, being the safest.
    entrants: list[tuple[InitializationRef | None, str, Starter]] = [
        *((info.ref, info.label, load_start(context, info.id)[1]) for info in fitting),
        (None, *fallback_start(models[0].problem)),
    ]
    contenders = []
    for ref, name, start in entrants:
        problems = ((model, trial_stream(seed, index)) for index, model in enumerate(models))
        contenders.append(Contender(ref, start, trial.scores(start, problems), name))
    return sorted(contenders, key=lambda contender: contender.energy)


def verdict(ranking: Sequence[Contender]) -> StartChoice:
    def mean(contender: Contender) -> str:
        scores = contender.scores
        return f"{fmean(score.value.mean for score in scores):.6g}" if scores else "no result"

    best, *rest = ranking
    reason = f"{best.name} had the best mean value, {mean(best)}, in a trial of {TRIAL_STEPS} steps"
    if rest:
        reason += f"; next came {rest[0].name} with {mean(rest[0])}"
    return StartChoice(initialization=best.initialization, reason=reason)


def choose_starts(
    context: Context, models: Sequence[SpinModel], trial: Trial, seed: int, steps: int, samples: int | None
) -> list[StartChoice]:
    """A start for each problem. Problems that the same starts fit share one trial.

    Tuning will take these `steps` and `samples`. A trial that would cost more than that is skipped.
    """
    stored = context.list_initializations()
    groups: dict[tuple[str, ...], list[int]] = {}
    for position, model in enumerate(models):
        names = (fallback_start(model.problem)[0], *(info.id for info in shortlist(stored, model.problem)[0]))
        groups.setdefault(names, []).append(position)
    choices: dict[int, StartChoice] = {}
    for ids, positions in groups.items():
        fitting = [info for info in stored if info.id in ids]
        tried = [models[position] for position in positions[:: -(-len(positions) // _MOST_TRIAL_PROBLEMS)]]
        name, fallback = fallback_start(tried[0].problem)
        tasks = [trial.task(fallback, model, trial_stream(seed, 0)) for model in tried]
        trial_steps = (len(fitting) + 1) * len(tried) * trial.steps
        work = trial_steps * max(task.work(trial.samples_of(task)) for task in tasks)
        budget = steps * (samples or tasks[0].default_samples) / trial.samples_of(tasks[0])
        builtin = next((info.ref for info in fitting if info.name == BUILTIN), None)
        if not fitting:
            choice = StartChoice(
                initialization=None, reason=f"no stored start fits the problem, so it has {name}"
            )
        elif len(fitting) == (builtin is not None):
            choice = StartChoice(initialization=builtin, reason="no other stored start fits the problem")
        elif work > _FREE_WORK and trial_steps > budget * len(positions):
            choice = StartChoice(
                initialization=builtin, reason="a trial would cost more than the tuning itself"
            )
        else:
            choice = verdict(rank(context, fitting, tried, trial, seed))
        choices |= dict.fromkeys(positions, choice)
    return [choices[position] for position in range(len(models))]
