"""Routes for workers."""

from fastapi import APIRouter

from metavmc.spec.records import Page, Worker
from metavmc_service.api.parts import TheBackend
from metavmc_service.db import workers

router = APIRouter(prefix="/v1/workers", tags=["workers"])


@router.get("")
def list_workers(backend: TheBackend) -> Page[Worker]:
    """All live workers, oldest first. One that dies leaves the list when its lease runs out."""
    with backend.database.read() as connection:
        return Page(items=workers.every(connection))
