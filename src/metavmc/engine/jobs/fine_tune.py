"""The fine-tuning job."""

import numpy as np

from metavmc.engine.checkpoints import Checkpoint, is_cancelled, last_checkpoint
from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.jobs.starts import StartPicker
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.statistics import estimate
from metavmc.engine.vmc.chains import Task
from metavmc.engine.vmc.tuning import Tuning
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import FineTuneResult, Group, ProblemResult


def run(spec: FineTune, job: Running) -> Outcome:
    entries = job.resolver.entries(spec.problems, spec.seed)
    models = [SpinModel.of(entry.load()) for entry in entries]
    steps = 300 if spec.steps == "auto" else spec.steps
    choices, starts = StartPicker(spec, job).pick(models, 0, steps)
    tasks = [
        Task.of(
            model, start.hidden(model.n, unless_auto(spec.hidden)), stream(spec.seed, Purpose.TUNING, index)
        )
        for index, (model, start) in enumerate(zip(models, starts, strict=True))
    ]
    tuning = Tuning(tasks, starts, spec.samples, unless_auto(spec.optimizer), job.backend)
    if saved := last_checkpoint(job.context):
        tuning.restore(saved.arrays)
    while tuning.step < steps and not is_cancelled(job.context, lambda: Checkpoint({}, tuning.state())):
        first = tuning.step
        with job.stage("variational"):
            curves = tuning.advance(min(tuning.burst, steps - first))
        errors = np.sqrt(np.square(curves.error).sum(1)) / len(tasks)
        rows = zip(curves.mean.mean(1).tolist(), errors.tolist(), curves.best.mean(1).tolist(), strict=True)
        metrics = [
            Metric(step=step, stage="variational", mean=mean, error=error, best=best)
            for step, (mean, error, best) in enumerate(rows, first)
        ]
        job.context.report(
            Progress(stage="variational", fraction=tuning.step / steps, step=tuning.step), metrics
        )
    results = []
    for entry, model, choice, tuned in zip(entries, models, choices, tuning.finish(), strict=True):
        problem, solution = model.problem, model.solution(tuned.best)
        results.append(
            ProblemResult(
                id=entry.id,
                type=problem.type,
                n=problem.n,
                sense="max" if problem.maximise else "min",
                labels=problem.labels,
                source=problem.source,
                value=problem.value(solution),
                solution=solution.tolist(),
                found_by="variational",
                variational=tuned.variational,
                start=choice,
                steps=tuning.step,
                error=tuned.failure,
            )
        )
    groups, first = [], 0
    for named in spec.problems:
        members = results[first : first + count_of(named)]
        if isinstance(named, Draws):
            values = [member.value for member in members if member.value is not None]
            means = [member.variational.mean for member in members if member.variational]
            value, variational = (estimate(part) if len(part) > 1 else None for part in (values, means))
            groups.append(Group(first=first, count=len(members), value=value, variational=variational))
        first += len(members)
    fields = job.result_fields("completed" if tuning.step == steps else "cancelled")
    return Outcome(FineTuneResult(**fields, problems=results, groups=groups))
