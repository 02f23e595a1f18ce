"""The summaries of results and starts, from which the page is drawn."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic_core import from_json, to_json

from metavmc.errors import ConflictError
from metavmc.summary.blocks import PAGE, TERMINAL
from metavmc.summary.context import Context
from metavmc.summary.results import summarize
from metavmc.summary.starts import score_facts
from metavmc_service.api.parts import JsonText, ListWindow, TheBackend
from metavmc_service.backend import Backend
from metavmc_service.dashboard.job_views import thinned_curve
from metavmc_service.dashboard.stored_results import collector_paused, read_result
from metavmc_service.db import initializations, jobs
from metavmc_service.db.database import Window
from metavmc_service.jobs import control

FIRST_ROWS = 5000
"""The page opens with these, and then fetches the rest."""
MOST_HEADLINE_BYTES = 300_000
_RUN_FIELDS = {"stop_reason", "artifacts", "timing", "device", "backend"}

router = APIRouter(prefix="/dashboard")


def _stored(backend: Backend, id: str) -> bytes | None:
    """The result, or the best answer so far."""
    with suppress(ConflictError):
        return control.result(backend, id, or_best=True)
    return None


@router.get("/jobs/{id}/summary")
@collector_paused()
def get_summary(
    backend: TheBackend, id: str, chosen: Annotated[int, Query(ge=0)] = 0, all_rows: bool = False
) -> Response:
    """The blocks of the job's page, how the job ran, and how many metrics it has."""
    with backend.database.read() as connection:
        job, children = jobs.get(connection, id), jobs.page(connection, Window(25), None, None, id).items
        count, points = thinned_curve(connection, id)
    result = read_result(stored) if (stored := _stored(backend, id)) else None
    result = result and result.with_outputs(partial(control.artifact, backend, id), list)
    is_split = any(child.spec.get("part") for child in children)
    most_rows = None if all_rows else FIRST_ROWS
    context = Context(PAGE, job, from_json(points), count, is_split, most_rows=most_rows, chosen=chosen)
    summary = summarize(result, context)
    run = result and {name: getattr(result, name) for name in _RUN_FIELDS}
    return JsonText(to_json({"blocks": summary.blocks, "run": run, "points": count}))


@router.get("/jobs/{id}/headline")
def get_headline(backend: TheBackend, id: str) -> Response:
    """Null for a large result, since a list asks for many."""
    if (stored := _stored(backend, id)) is None or len(stored) > MOST_HEADLINE_BYTES:
        return JsonText("null")
    with backend.database.read() as connection:
        context = Context(TERMINAL, jobs.get(connection, id))  # The medium with the least to make.
    return JsonText(to_json(summarize(read_result(stored), context).headline))


@router.get("/initializations")
def list_starts(backend: TheBackend, window: ListWindow) -> Response:
    """As the API lists them, with the `facts` of their scores. The gain comes first."""
    with backend.database.read() as connection:
        page = initializations.page(connection, window, None)
    items = [
        start.model_dump() | {"facts": [fact for fact in score_facts(start.scores) if PAGE in fact.on]}
        for start in page.items
    ]
    return JsonText(to_json({"items": items, "next": page.next}))
