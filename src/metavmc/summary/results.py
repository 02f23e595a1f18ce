"""The summary of a result of any kind."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from metavmc.spec.results import Result
from metavmc.summary import sampling, starts, studies, tuning
from metavmc.summary.blocks import (
    Blocks,
    Chart,
    Choice,
    Fact,
    Facts,
    Medium,
    Part,
    Row,
    Summary,
    Table,
    notes,
)
from metavmc.summary.context import Context
from metavmc.summary.curves import curve_chart
from metavmc.summary.values import words

_KINDS: dict[str | None, Callable[[Any, Context], Summary]] = {
    "fine_tune": tuning.summarize,
    "match": starts.summarize_match,
    "meta_train": starts.summarize_training,
    "sample": sampling.summarize,
    "study": studies.summarize,
}
_SHARED_FIELDS = {
    "kind",
    "job_id",
    "seed",
    "device",
    "backend",
    "stop_reason",
    "timing",
    "artifacts",
    "notes",
}


def summarize(result: Result | None, context: Context) -> Summary:
    """What the context's medium shows of a result, or of a job that has none yet.

    Facts and columns without a value are left out, as are charts without a point.
    """
    kind = result.kind if result else context.job.kind if context.job else None
    summary = _KINDS.get(kind, _summarize_fields)(result, context)
    return replace(summary, blocks=_shown(summary.blocks, context.medium))


def _summarize_fields(result: Result | None, context: Context) -> Summary:
    """For a kind without a summary of its own."""
    names = {"mean": "Mean", "best": "Best so far", "validation": "Validation"}
    curve = curve_chart(context, "Value by step", "Value", names)
    if result is None:
        return Summary([curve])
    fields = result.model_dump(mode="json", exclude=_SHARED_FIELDS)
    facts = [Fact(words(name), str(value)) for name, value in fields.items() if value is not None]
    return Summary([Facts(facts, "Result"), notes(result.notes), curve])


def _shown(blocks: Blocks, medium: Medium) -> list[Part]:
    trimmed = (_trimmed(block, medium) for block in blocks if block and medium in block.on)
    return [block for block in trimmed if block]


def _trimmed(block: Part, medium: Medium) -> Part | None:
    """The block without what is empty or for other media, or None if nothing is left."""
    match block:
        case Facts():
            facts = [fact for fact in block.facts if medium in fact.on and fact.value is not None]
            return replace(block, facts=facts) if facts else None
        case Table():
            columns = [c for c in block.columns if medium in c.on and c.cells.count(None) < len(c.cells)]
            return replace(block, columns=columns) if columns else None
        case Chart():
            series = [one for one in block.series if medium in one.on and (one.x or one.level is not None)]
            if any(one.x for one in series):
                return replace(block, series=series)
            return replace(block, series=[]) if block.is_coming else None
        case Row():
            return Row(blocks) if (blocks := _shown(block.blocks, medium)) else None
        case Choice():
            options = {name: _shown(blocks, medium) for name, blocks in block.options.items()}
            filled: dict[str, Blocks] = {name: blocks for name, blocks in options.items() if blocks}
            return replace(block, options=filled) if filled else None
    return block


def flattened(blocks: Blocks) -> Iterator[Part]:
    """With each row's blocks in its place."""
    for block in filter(None, blocks):
        yield from flattened(block.blocks) if isinstance(block, Row) else [block]
