"""Routes for operators."""

import time
from typing import get_args

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metavmc.spec.records import Identity, Status
from metavmc_service.api.parts import Caller, TheBackend
from metavmc_service.db import jobs

JOBS = Gauge("metavmc_jobs", "Stored jobs", ["status"])
REQUESTS = Histogram("metavmc_request_seconds", "Time until the reply begins", ["route", "status"])

router = APIRouter(tags=["operation"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
def check_readiness(backend: TheBackend) -> dict[str, str]:
    """The database and the broker answer."""
    for name, part in (("database", backend.database), ("broker", backend.broker)):
        if not part.reachable():
            raise HTTPException(503, f"the {name} does not answer")
    return {"status": "ok"}


@router.get("/v1/me")
async def get_identity(caller: Caller) -> Identity:
    """Who the service takes the caller for."""
    return caller


@router.get("/metrics", response_class=PlainTextResponse)
def get_service_metrics(backend: TheBackend) -> Response:
    """For Prometheus."""
    with backend.database.read() as connection:
        counts = jobs.count_by_status(connection)
    for status in get_args(Status):
        JOBS.labels(status).set(counts.get(status, 0))
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


class Stopwatch:
    """Times every request, by the name of its route."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                REQUESTS.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, timed_send)
