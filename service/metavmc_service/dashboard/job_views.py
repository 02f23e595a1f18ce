"""A job's data, cut to what a page can show. Where there is none to show, the answer is null."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic_core import to_json
from sqlalchemy import Connection

from metavmc.errors import NotFoundError
from metavmc.spec.ensembles import Draw, Generated, ProblemEntry, ProblemRef, count_of
from metavmc.spec.fit import FitCheck
from metavmc.spec.jobs import JOB_SPEC, FineTune, Sample
from metavmc_service.api.parts import JsonText, TheBackend
from metavmc_service.dashboard.draws import last_draws
from metavmc_service.db import initializations, jobs, outputs, problems
from metavmc_service.db.database import Window
from metavmc_service.jobs import control

END_POINTS = 200
MIDDLE_POINTS = 1000
BATCH = 50_000
MOST_TERMS = 60_000

router = APIRouter(prefix="/dashboard/jobs/{id}")


@router.get("/curve")
def get_curve(backend: TheBackend, id: str) -> Response:
    with backend.database.read() as connection:
        count, points = thinned_curve(connection, id)
    return JsonText(f'{{"count":{count},"points":{points}}}')


def thinned_curve(connection: Connection, id: str) -> tuple[int, str]:
    """How many points the job has, and an even choice of them as JSON.

    Both ends stay whole, since learning is fastest at the start and the short stages come last.
    """
    count, stride = 0, 1
    head: list[outputs.Point] = []
    middle, tail, validations = head[:], head[:], head[:]
    while batch := outputs.points(connection, id, Window(BATCH, tail[-1][0] if tail else None)):
        head, tail = head or batch[:END_POINTS], (tail + batch)[-END_POINTS:]
        validations += [point for point in batch if '"validation"' in point[1]][-END_POINTS:]
        middle += batch[-count % stride :: stride]
        count += len(batch)
        while len(middle) > 2 * MIDDLE_POINTS:
            middle, stride = middle[::2], 2 * stride
    return count, f"[{','.join(point for _, point in sorted({*head, *middle, *tail, *validations}))}]"


@router.get("/states/{index}")
def get_states(backend: TheBackend, id: str, index: Annotated[int, Path(ge=0)]) -> Response:
    """A few of the draws of one of a sampling job's problems."""
    return JsonText(to_json(last_draws(control.artifact(backend, id, "samples.npz"), index)))


@router.get("/couplings/{index}")
def get_couplings(backend: TheBackend, id: str, index: Annotated[int, Path(ge=0)]) -> Response:
    """The pairs and labels of one of a job's problems. A drawn one is drawn again from its seed."""
    from metavmc.engine.problems.resolver import Resolver  # SciPy would slow every start of the API.

    with backend.database.read() as connection:
        spec = JOB_SPEC.validate_python(jobs.get(connection, id).spec)
        named = (
            spec.named if isinstance(spec, Sample) else spec.problems if isinstance(spec, FineTune) else []
        )
        if index >= sum(map(count_of, named)):
            raise NotFoundError(f"the job has no problem {index}")
        entry = [entry for entry in named for _ in range(count_of(entry))][index]
        if _most_terms(connection, entry) > 10 * MOST_TERMS:
            return JsonText("null")
        resolver = Resolver(partial(problems.load, connection))
        problem = resolver.entries(named, spec.seed)[index].load()
    if len(problem.pairs) > MOST_TERMS:
        return JsonText("null")
    shown = {name: getattr(problem.pairs, name).tolist() for name in ("rows", "cols", "values")}
    return JsonText(to_json(shown | {"labels": problem.labels}))


def _most_terms(connection: Connection, entry: ProblemEntry | Draw) -> float:
    """Known without loading or drawing the problem, which could take the API minutes."""
    if isinstance(entry, ProblemRef):
        return problems.info(connection, entry.id).terms
    if isinstance(entry, Draw) and isinstance(entry.ensemble, Generated):
        return entry.ensemble.terms()
    fit = FitCheck(partial(problems.load, connection), partial(initializations.find, connection))
    return max(outline.sizes[1] for outline in fit.outlines(entry, "problems")) ** 2 / 2
