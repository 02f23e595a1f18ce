"""The dashboard: one page of plain ES modules, and the few routes that only it needs."""

from fastapi import FastAPI

from metavmc_service.dashboard import assets, job_views, summaries


def add_dashboard(app: FastAPI) -> None:
    for part in (assets, job_views, summaries):
        app.include_router(part.router, include_in_schema=False)
