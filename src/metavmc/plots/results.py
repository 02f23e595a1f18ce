"""The figure for each kind of result."""

import csv
import io
from itertools import groupby

import numpy as np

from metavmc.plots import samplers, sampling, starts, tuning
from metavmc.plots.parts import Picture
from metavmc.spec.results import FineTuneResult, MatchResult, Result, SampleResult, StudyResult, StudyRow
from metavmc.spec.sampler_studies import SamplerRow


def plot(result: Result) -> Picture:
    """A Matplotlib figure of the result. A notebook shows it, and `savefig` saves it."""
    match result:
        case FineTuneResult():
            return tuning.answers(result)
        case SampleResult():
            return sampling.temperatures(result)
        case MatchResult():
            return starts.ranking(result)
        case StudyResult():
            if rows := [row for row in result.table if isinstance(row, SamplerRow)]:
                return samplers.comparison(rows)
            return starts.learning_curves(_study_curves(result), result.reference)
    return tuning.progress(result.curves)


def _study_curves(result: StudyResult) -> list[starts.Curve]:
    """The CSV holds them in the table's order, and the table has their labels as the user gave them."""
    _, *lines = csv.reader(io.StringIO(result.artifact("curves.csv").decode("utf-8-sig"), newline=""))
    points = [np.array([line[3:] for line in own], float).T for _, own in groupby(lines, lambda x: x[:2])]
    rows = [row for row in result.table if isinstance(row, StudyRow)]
    return [starts.Curve(row.ensemble, row.start, *own) for row, own in zip(rows, points, strict=True)]
