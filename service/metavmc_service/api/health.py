"""Routes for operators."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from metavmc.errors import UnavailableError
from metavmc.spec.records import Identity
from metavmc_service.api.parts import Caller, TheBackend
from metavmc_service.db.database import FULL

router = APIRouter(tags=["operation"])


@router.get("/healthz", openapi_extra={"security": []})
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra={"security": []})
def check_readiness(backend: TheBackend) -> dict[str, str]:
    """The database and the broker answer, and SQLite's disk has room."""
    for name, part in (("database", backend.database), ("broker", backend.broker)):
        if not part.reachable():
            raise UnavailableError(f"the {name} does not answer")
    if backend.database.has_room() is False:
        raise UnavailableError(FULL)
    return {"status": "ok"}


@router.get("/v1/me")
async def get_identity(caller: Caller) -> Identity:
    """Who the service takes the caller for."""
    return caller


@router.get("/metrics", response_class=PlainTextResponse)
def get_service_metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(request.app.state.monitor.report(), media_type=CONTENT_TYPE_LATEST)
