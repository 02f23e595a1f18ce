"""The study job: train the starts, tune each on the same problems, and compare the curves."""

import csv
import io
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.jobs import sampler_study
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import SingleStep
from metavmc.errors import MetaVMCError
from metavmc.formats.export import as_cell, csv_bytes
from metavmc.spec.ensembles import Ensemble, OwnProblems
from metavmc.spec.jobs import Study
from metavmc.spec.records import Progress
from metavmc.spec.results import FineTuneResult, MetaTrainResult, ProblemResult, StudyResult, StudyRow
from metavmc.spec.starts import Estimate

_TABLE_STEPS = (0, 5, 15, 50, 100)
_TRAINING_SHARE = 0.7


class Curve(NamedTuple):
    panel: str
    label: str
    mean: NDArray[np.float64]
    error: NDArray[np.float64]


def _titles(ensembles: list[Ensemble]) -> list[str]:
    """Each ensemble's type, with its size and the settings in which the ensembles differ."""
    settings = [
        ensemble.model_dump(exclude={"base", "problems"}, exclude_none=True) for ensemble in ensembles
    ]
    titles: list[str] = []
    for own in settings:
        shown = [
            key
            for key in own
            if key in ("n", "shape") or any(own[key] != other.get(key, own[key]) for other in settings)
        ]
        title = ", ".join([own["type"], *(f"{key} {own[key]}" for key in shown if key != "type")])
        titles.append(f"{title} ({len(titles) + 1})" if title in titles else title)
    return titles


def _problems(outcome: Outcome) -> list[ProblemResult]:
    assert isinstance(outcome.result, FineTuneResult)
    for problem in outcome.result.problems:
        if problem.error:
            raise MetaVMCError(f"a problem of the study failed: {problem.error}")
    return outcome.result.problems


def _divisors(spec: Study, solved: list[Outcome]) -> NDArray[np.float64] | None:
    """By panel and problem. Ratios mean something only if each panel's are all of one sign."""
    field = "sdp_bound" if spec.reference == "sdp" else "value"
    values = np.array(
        [[getattr(problem, field) for problem in _problems(outcome)] for outcome in solved], float
    )
    return values if solved and np.all(np.sign(values) * np.sign(values[:, :1]) > 0) else None


def _csv(curves: list[Curve]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("ensemble", "start", "step", "mean", "error"))
    for curve in curves:
        points = enumerate(zip(curve.mean.tolist(), curve.error.tolist(), strict=True))
        writer.writerows((curve.panel, as_cell(curve.label), step, *point) for step, point in points)
    return csv_bytes(text.getvalue())


def solver(spec: Study, job: JobResources) -> SingleStep:
    return SingleStep(lambda: _run(spec, job), job.budget)


def _run(spec: Study, job: JobResources) -> Outcome:
    from metavmc.plots.results import figure_png

    if spec.samplers:
        return sampler_study.run(spec, job, _titles(spec.panels))
    context, pairs = job.context, list(product(range(len(spec.panels)), spec.curves))
    context.report(Progress(stage="train", fraction=0, until=_TRAINING_SHARE))
    trainings = [spec.training_job(spec.panels[panel], start.train) for panel, start in pairs if start.train]
    trained = context.run_children("train", trainings) if trainings else []
    learned = (
        outcome.result.initialization.id
        for outcome in trained
        if isinstance(outcome.result, MetaTrainResult) and outcome.result.initialization
    )
    rng = stream(spec.seed, Purpose.META_START)
    quantum = [job.resolver.sampler(ensemble)(rng).type == "pauli" for ensemble in spec.panels]
    tunings = [
        spec.tuning_job(
            spec.panels[panel], next(learned) if start.train else start.initialization, quantum[panel]
        )
        for panel, start in pairs
    ]
    references = [*map(spec.reference_job, spec.panels, quantum)] if spec.reference != "none" else []
    context.report(Progress(stage="tune", fraction=_TRAINING_SHARE if trainings else 0))
    outcomes = context.run_children("tune", tunings + references)

    divisors, titles = _divisors(spec, outcomes[len(tunings) :]), _titles(spec.panels)
    curves, table, identical = [], [], {}
    for (panel, start), outcome in zip(pairs, outcomes, strict=False):
        choice = _problems(outcome)[0].start
        assert isinstance(outcome.result, FineTuneResult)
        identical[titles[panel]] = outcome.result.groups[0].identical
        values = np.load(io.BytesIO(outcome.artifacts["curves.npz"]))["mean"]
        if divisors is not None:
            # The plain ratio for a cut or an energy, and mirrored where a ratio above 1 would be worse.
            signs = [1 if problem.sense == "max" else -1 for problem in _problems(outcome)]
            values = 1 + signs * (values - divisors[panel]) / np.abs(divisors[panel])
        curve = Curve(titles[panel], start.label, values.mean(1), values.std(1, ddof=1) / np.sqrt(spec.count))
        steps = sorted({min(step, spec.steps) for step in (*_TABLE_STEPS, spec.steps)})
        scores = {step: Estimate(mean=curve.mean[step], error=curve.error[step]) for step in steps}
        used = choice.initialization if choice else None
        curves.append(curve)
        senses = {problem.sense if divisors is None else "max" for problem in _problems(outcome)}
        about = {"ensemble": curve.panel, "start": curve.label, "initialization": used}
        table.append(StudyRow(**about, sense=senses.pop() if len(senses) == 1 else None, scores=scores))

    reference, notes = "none" if divisors is None else spec.reference, []
    if reference != spec.reference:
        notes.append("the scores are plain values, since a reference is missing, zero or of the other sign")
    if trainings and any(isinstance(ensemble, OwnProblems) for ensemble in spec.panels):
        notes.append("the starts were trained on the same list of problems from which they are tested")
    notes += [identical_ensemble_note(title) for title in identical if identical[title]]
    fields = job.parent_fields({"train": trained, "tune": outcomes})
    study = StudyResult(**fields, reference=reference, table=table, notes=notes)
    artifacts = {"curves.csv": _csv(curves)}
    return Outcome(study, artifacts | {"figure.png": figure_png(study, artifacts)})
