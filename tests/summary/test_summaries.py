"""One summary serves the terminal, the page and the figure."""

from datetime import UTC, datetime
from typing import Literal

import pytest
from pydantic_core import to_json

from metavmc.cli.summaries.results import say_summary
from metavmc.cli.terminal import text_of
from metavmc.spec.records import Job
from metavmc.spec.results import RESULT, _Result
from metavmc.spec.starts import Estimate
from metavmc.summary import tuning
from metavmc.summary.blocks import FIGURE, PAGE, TERMINAL, Column, Fact, Facts, Table
from metavmc.summary.context import Context
from metavmc.summary.results import flattened, summarize
from metavmc.summary.values import estimate, percent, rounded

RUN = {"seed": 1, "device": "cpu", "backend": "numba", "stop_reason": "completed"}
RUN |= {"timing": {"compute_seconds": 1}}
CUT = {"type": "maxcut", "n": 2, "sense": "max", "value": 3, "solution": [0, 1], "bound": 4, "gap": 0.25}
UNBEGUN = {"type": "unknown", "n": 0, "sense": "min", "error": "the time limit came first"}


def tuned(*problems):
    return RESULT.validate_python(RUN | {"kind": "fine_tune", "problems": problems})


def job(status="succeeded", kind="fine_tune", **spec):
    return Job(id="j", kind=kind, status=status, spec=spec, attempts=1, created_at=datetime.now(UTC))


def parts(summary, part):
    return [block for block in flattened(summary.blocks) if block.part == part]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (estimate(Estimate(mean=-83.9412, error=0.6712)), "-83.94 +- 0.67"),
        (estimate(Estimate(mean=1739.2, error=123)), "1739 +- 123"),
        (estimate(Estimate(mean=-24, error=0)), "-24 +- 0"),
        (estimate(Estimate(mean=1.5e-20, error=2.5e-22)), "1.5e-20 +- 2.5e-22"),
        (estimate(Estimate(mean=0.999999994, error=1.3e-8), 6), "1.000000 +- 0.000000"),
        (percent(0.0353), "3.53%"),
        (percent(0.99999), "100%"),
        (rounded(12345.6), "12346"),
        (rounded(9.99, 2), "10"),
        (rounded(2.91e-6, 2), "2.9e-06"),
    ],
)
def test_numbers_are_rounded(number, text):
    assert text_of(number) == text


def test_a_new_fact_or_column_shows_in_the_terminal_and_on_the_page(monkeypatch, capsys):
    added = [Facts([Fact("Levels", 3), Fact("Unknown", None)]), Table("T", [Column("Speed-up", [2.5])])]
    monkeypatch.setattr(tuning.answers, "answer_blocks", lambda *_: added)
    say_summary(summarize(tuned(CUT), Context(TERMINAL)))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all(line in lines for line in (["levels", "3"], ["speed-up"], ["2.5"]))
    page = to_json(summarize(tuned(CUT), Context(PAGE)))
    assert (b"Levels" in page, b"Speed-up" in page, b"Unknown" in page) == (True, True, False)


def test_a_kind_without_a_summary_shows_its_fields():
    class Count(_Result):
        kind: Literal["count"] = "count"
        terms: int

    (facts,) = summarize(Count(**RUN, terms=7), Context(PAGE)).blocks
    assert [(fact.title, fact.value) for fact in facts.facts] == [("Terms", "7")]


def test_a_result_without_its_ending_is_judged_by_the_request():
    summary = summarize(tuned(CUT, CUT | {"value": 4}), Context(PAGE, job(target=4)))
    assert summary.doubt == "The target 4 was not reached in 1 of 2 problems."
    assert text_of(summary.headline) == "2 of 2 answered · target missed"
    assert summarize(tuned(CUT), Context(PAGE, job("running", target=4))).doubt is None


@pytest.mark.parametrize("medium", [TERMINAL, PAGE])
@pytest.mark.parametrize("problems", [[UNBEGUN], [UNBEGUN, CUT]])
def test_a_problem_that_never_began_says_why(medium, problems):
    assert UNBEGUN["error"].encode() in to_json(summarize(tuned(*problems), Context(medium)))


def test_the_problems_of_a_later_part_keep_their_numbers():
    context = Context(PAGE, job(part={"first": 10, "end": 12}), chosen=1)
    summary = summarize(tuned(CUT, CUT | {"solution": [1, 0]}), context)
    assert parts(summary, "Table")[0].columns[0].cells == ["Problem 10", "Problem 11"]
    assert [(picture.index, picture.solution) for picture in parts(summary, "Solution")] == [(11, [1, 0])]


def test_only_a_figure_plots_every_problem():
    result = tuned(*[CUT] * 2001)
    counts = [len(parts(summarize(result, Context(on)), "Chart")[0].series[0].x) for on in (PAGE, FIGURE)]
    assert counts == [2000, 2001]


@pytest.mark.parametrize(("status", "charts"), [("running", 1), ("failed", 0)])
@pytest.mark.parametrize("kind", ["fine_tune", "meta_train", "sample"])
def test_a_curve_keeps_its_place_while_it_may_still_come(kind, status, charts):
    assert len(parts(summarize(None, Context(PAGE, job(status, kind))), "Chart")) == charts
