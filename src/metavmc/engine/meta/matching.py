"""Choosing among the stored starts, by a short trial on the problems themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from numpy.random import Generator

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.meta.stored import fallback_start, load_start
from metavmc.engine.meta.task_family import Score, all_finite
from metavmc.engine.meta.trials import Trial
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.context import Context
from metavmc.engine.vmc.start import Starter
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.problems import Problem
from metavmc.spec.results import Candidate, StartChoice
from metavmc.spec.starts import BUILTIN, Initialization, InitializationRef

TRIAL_STEPS = 8
MOST_CANDIDATES = 32
_FREE_WORK = 3e8
"""A trial this small takes some tens of milliseconds, and always runs."""


@dataclass(frozen=True)
class TrialResult:
    initialization: InitializationRef | None
    start: Starter
    scores: list[Score]
    """Empty if its trial diverged."""
    name: str

    @property
    def energy(self) -> float:
        return fmean(score.loss for score in self.scores) if self.scores else float("inf")


def short_trial(backend: Backend, hidden: int | None, optimizer: Optimizer | None = None) -> Trial:
    return Trial(TRIAL_STEPS, None, backend, hidden, optimizer, with_start=True, sample_divisor=2)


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
) -> list[TrialResult]:
    """The given starts and the fallback, best first."""
    fitting = sorted(fitting, key=lambda info: info.name != BUILTIN)  # It wins ties, being the safest.
    starts: list[tuple[InitializationRef | None, str, Starter]] = [
        *((info.ref, info.label, load_start(context, info.id)[1]) for info in fitting),
        (None, *fallback_start(models[0].problem)),
    ]
    results = []
    for ref, name, start in starts:
        problems = ((model, trial_stream(seed, index)) for index, model in enumerate(models))
        scores = trial.scores(start, problems)
        results.append(TrialResult(ref, start, scores * all_finite(scores), name))
    return sorted(results, key=lambda result: result.energy)


def best_of(ranking: Sequence[TrialResult], steps: int = TRIAL_STEPS) -> StartChoice:
    def mean(result: TrialResult) -> str:
        scores = result.scores
        return f"{fmean(score.value for score in scores):.6g}" if scores else "no result"

    best, *rest = ranking
    reason = f"{best.name} had the best mean value, {mean(best)}, in a trial of {steps} steps"
    if rest:
        reason += f"; next came {rest[0].name} with {mean(rest[0])}"
    return StartChoice(initialization=best.initialization, reason=reason)


def choose_start(
    context: Context,
    fitting: Sequence[Initialization],
    tried: Sequence[SpinModel],
    trial: Trial,
    seed: int,
    steps: float,
    samples: int | None,
) -> StartChoice:
    """One start for the problems that `tried` stands for.

    Tuning them all will take these `steps` in sum, and `samples`. A trial that would cost more is skipped.
    """
    tasks = [trial.task(fallback_start(tried[0].problem)[1], model, trial_stream(seed, 0)) for model in tried]
    trial_steps = (len(fitting) + 1) * len(tried) * trial.steps
    work = trial_steps * max(task.work(trial.samples_of(task)) for task in tasks)
    budget = steps * (samples or tasks[0].default_samples) / trial.samples_of(tasks[0])
    if work > _FREE_WORK and trial_steps > budget and tried[0].problem.type == "pauli":
        trial = replace(
            trial, steps=0
        )  # Nothing but the network gives a ground state, so one look still pays.
    elif work > _FREE_WORK and trial_steps > budget:
        builtin = next((info.ref for info in fitting if info.name == BUILTIN), None)
        return StartChoice(initialization=builtin, reason="a trial would cost more than the tuning itself")
    return best_of(rank(context, fitting, tried, trial, seed), trial.steps)


def only_choice(fitting: Sequence[Initialization], problem: Problem) -> StartChoice | None:
    """The choice, where it needs no trial."""
    if not fitting:
        reason = f"no stored start fits the problem, so it has {fallback_start(problem)[0]}"
        return StartChoice(initialization=None, reason=reason)
    if [info.name for info in fitting] == [BUILTIN]:
        return StartChoice(initialization=fitting[0].ref, reason="no other stored start fits the problem")
    return None
