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
from metavmc.summary.values import Styled, Value, estimate, plural, start_link

_CLEAR_SPEEDUP = 1.25


def gain_verdict(scores: Scores) -> Styled:
    """A gain counts from two standard errors on."""
    if abs(scores.gain.mean) <= 2 * scores.gain.error:
        return Styled("No gain", badge="plain")
    if scores.gain.mean < 0:
        return Styled("Worse", badge="bad")
    return Styled("Better", badge="good") if scores.baseline else Styled("Better than random", badge="plain")


def speedup_verdict(speedup: float) -> Styled:
    """A few test problems cannot tell a smaller factor from chance."""
    if speedup >= _CLEAR_SPEEDUP:
        return Styled("Faster", badge="good")
    return Styled("No gain", badge="plain") if speedup > 1 / _CLEAR_SPEEDUP else Styled("Slower", badge="bad")


def speedup_text(speedup: float | None) -> Styled | None:
    if speedup is None:
        return None
    text = f"{speedup:.{int(speedup < 10)}f} times"
    return Styled(text, value=speedup, plain=f"{text} ({str(speedup_verdict(speedup).content).lower()})")


def reference(scores: Scores) -> str:
    """What the gain is measured from. Starts of the first release have no baseline."""
    return "the baseline" if scores.baseline else "a random start"


def score_facts(scores: Scores | None) -> list[Fact]:
    if scores is None:
        return []
    tested = plural(scores.problems, "unseen problem" if scores.unseen else "training problem")
    after = "The mean value after the inner steps."
    speedup, judged = scores.speedup, gain_verdict(scores)
    return [
        Fact("Tested on", tested, on=TERMINAL),
        *(
            [Fact("Speedup of the search", speedup_text(speedup), speedup_verdict(speedup), "speedup")]
            if speedup
            else []
        ),
        Fact(f"Network's gain over {reference(scores)}", estimate(scores.gain), judged, on=PAGE),
        Fact(
            "Network's gain",
            [estimate(scores.gain), f" over {reference(scores)} ({str(judged.content).lower()})"],
            name="gain",
            on=TERMINAL,
        ),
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
    unchanged = "No outer step did better, so the stored weights are those it began with."
    facts = [
        Fact("Stored as", link, f"The weights of {step}.", "start"),
        Fact("Start", None if link else "none was stored", on=TERMINAL),
        Fact("Weights", kept, on=TERMINAL),
        *score_facts(scores),
    ]
    speedup = scores.speedup if scores else None
    is_faster = bool(speedup and speedup >= _CLEAR_SPEEDUP)
    is_idle = link and not result.best_step and not is_faster
    blocks = [
        Notice("warning", "Training added nothing", unchanged) if is_idle else None,
        Facts(facts),
        notes(result.notes),
        curve,
    ]
    gain: Value = None
    if scores and not is_faster:
        gain = (
            [" · gain ", estimate(scores.gain)] if gain_verdict(scores).content != "No gain" else " · no gain"
        )
    gain = Styled([" · ", speedup_text(speedup), " faster"] if is_faster else gain, "muted")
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
