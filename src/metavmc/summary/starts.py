"""Summaries of the jobs that make and rank starts: meta-training, and a match."""

from metavmc.spec.results import MatchResult, MetaTrainResult
from metavmc.spec.starts import Scores
from metavmc.summary.blocks import (
    PAGE,
    TERMINAL,
    Axis,
    Chart,
    Column,
    Fact,
    Facts,
    Lines,
    Notice,
    Row,
    Series,
    Summary,
    Table,
    notes,
    verdict,
)
from metavmc.summary.context import Context
from metavmc.summary.curves import curve_chart
from metavmc.summary.values import Styled, estimate, plural, start_link


def gain_verdict(scores: Scores) -> Styled:
    """A gain counts from two standard errors on."""
    if abs(scores.gain.mean) <= 2 * scores.gain.error:
        return Styled("No gain", badge="plain")
    if scores.gain.mean < 0:
        return Styled("Worse", badge="bad")
    return Styled("Better", badge="good") if scores.baseline else Styled("Better than random", badge="plain")


def reference(scores: Scores) -> str:
    """What the gain is measured from. Starts of the first release have no baseline."""
    return "the baseline" if scores.baseline else "a random start"


def score_facts(scores: Scores | None) -> list[Fact]:
    if scores is None:
        return []
    tested = plural(scores.problems, "unseen problem" if scores.unseen else "training problem")
    after = "The mean value after the inner steps."
    return [
        Fact("Tested on", tested, on=TERMINAL),
        Fact(f"Gain over {reference(scores)}", estimate(scores.gain), gain_verdict(scores), "gain"),
        Fact("From this start", estimate(scores.learned), after, "learned start"),
        Fact("Without this training", estimate(scores.baseline), "From the start it replaces.", "baseline"),
        Fact("From a random start", estimate(scores.random), f"On the same {tested}.", "random start"),
    ]


def summarize_training(result: MetaTrainResult | None, context: Context) -> Summary:
    scores = result.scores if result else None
    curve = curve_chart(
        context,
        "Training curve",
        "Value after the inner steps",
        {"mean": "Training problems", "validation": "Validation problems"},
        x="Outer step",
        levels=[
            Series(
                f"{reference(scores).capitalize()}, on the test problems",
                None,
                level=(scores.baseline or scores.random).mean,
                on=PAGE,
            )
        ]
        if scores
        else [],
        about="Each step draws new problems; the band is one standard error. "
        "Validation chooses the weights to keep.",
    )
    if result is None:
        return Summary([curve])
    link, step = start_link(result.initialization), f"outer step {result.best_step} of {result.outer_steps}"
    kept = f"those of {step}" if result.best_step else "those it began with, since no outer step did better"
    unchanged = "No outer step did better, so the stored weights, and any gain, are those it began with."
    facts = [
        Fact("Stored as", link, f"The weights of {step}.", "start"),
        Fact("Start", None if link else "none was stored", on=TERMINAL),
        Fact("Weights", kept, on=TERMINAL),
        *score_facts(scores),
    ]
    blocks = [
        Notice("warning", "Training added nothing", unchanged) if link and not result.best_step else None,
        Facts(facts),
        notes(result.notes),
        curve,
    ]
    gain = Styled([" · gain ", estimate(scores.gain)], "muted") if scores else None
    return Summary(blocks, [link, gain] if link else None)


def summarize_match(result: MatchResult | None, _: Context) -> Summary:
    if result is None:
        return Summary()
    candidates, tried = result.candidates, [each for each in result.candidates if each.score]
    trial = Chart(
        "Trial",
        Axis("Start, best first", names=[each.label for each in tried]),
        Axis("Mean value in the trial"),
        [Series("Score", style="points").through(enumerate(each.score for each in tried))],
        "A few steps from each start, with one standard error.",
    )
    columns = [
        Column("Start", [start_link(each.initialization) or "random" for each in candidates]),
        Column("Score", [estimate(each.score) for each in candidates]),
        Column("Remark", [Styled(each.reason, "sentence") for each in candidates]),
    ]
    headline = ["Chose ", start_link(result.initialization) or "a random start"]
    blocks = [
        verdict(True, headline, result.reason),
        Row([trial, Table("Candidates", columns, "Best first.")]),
        Lines([f"Chose {result.label}: {result.reason}"]),
        notes(result.notes),
    ]
    return Summary(blocks, headline)
