"""The dashboard: one page of plain ES modules, and the few routes that only it needs."""

from fastapi import FastAPI

from metavmc_service.dashboard import assets


def add_dashboard(app: FastAPI) -> None:
    app.include_router(assets.router, include_in_schema=False)
