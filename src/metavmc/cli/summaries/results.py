"""A result's summary as text."""

from collections.abc import Sequence
from itertools import groupby

from metavmc.cli.terminal import say, say_fields, say_table, text_of
from metavmc.spec.records import Job
from metavmc.spec.results import Result
from metavmc.summary.blocks import TERMINAL, Fact, Facts, Lines, Notice, Summary, Table
from metavmc.summary.context import Context
from metavmc.summary.results import flattened, summarize

_STOPS = {
    "time_limit": "stopped at the time limit",
    "target": "reached the target",
    "cancelled": "cancelled",
    "running": "still running",
}


def summary_of(result: Result, job: Job | None = None, names: Sequence[str] = ()) -> Summary:
    return summarize(result, Context(TERMINAL, job, names=names))


def say_result(result: Result, job: Job, names: Sequence[str] = ()) -> None:
    say_summary(summary := summary_of(result, job, names))
    missed = summary.doubt and result.stop_reason == "target"
    ending = "done" if missed else _STOPS.get(result.stop_reason, "done")
    seconds = result.timing.compute_seconds
    say()
    say(f"Job {job.id}: {ending} after {seconds:.2f} s on {result.device}, seed {result.seed}")


def say_summary(summary: Summary) -> None:
    """Facts that follow each other line up as one list."""
    shown = [b for b in flattened(summary.blocks) if isinstance(b, Facts | Table | Lines) or _points(b)]
    for _, blocks in groupby(shown, type):
        facts: list[Fact] = []
        for block in blocks:
            if isinstance(block, Facts):
                facts += block.facts
            elif isinstance(block, Table):
                header = [column.name or column.title.lower() for column in block.columns]
                say_table(zip(*(column.cells for column in block.columns), strict=True), header)
            else:
                for line in block.lines if isinstance(block, Lines) else _points(block):
                    say(text_of(line))
        say_fields(fields_of(facts))


def fields_of(facts: Sequence[Fact]) -> dict[str, object]:
    return {fact.name or fact.title.lower(): fact.value for fact in facts}


def _points(block: object) -> Sequence[str]:
    return block.points if isinstance(block, Notice) else ()
