"""The web application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from metavmc_service.access import Keyring
from metavmc_service.api import health, initializations, jobs, problems, workers
from metavmc_service.api.errors import handle_errors
from metavmc_service.api.guard import STATIC_PATH, Guard
from metavmc_service.api.monitoring import Monitor, Stopwatch
from metavmc_service.api.schema import ERRORS, complete_schema
from metavmc_service.backend import Backend
from metavmc_service.dashboard import add_dashboard
from metavmc_service.jobs.waiting import WaitingRoom


def create_app(backend: Backend) -> FastAPI:
    app = FastAPIOffline(
        title="metavmc",
        version=version("metavmc"),
        summary="Max-Cut, QUBO and Ising jobs, with meta-learned neural wavefunctions",
        redoc_url=None,
        static_url=f"{STATIC_PATH}/docs",
        swagger_ui_parameters={"validatorUrl": None},  # It would call an outside host.
        generate_unique_id_function=lambda route: route.name,
        responses=ERRORS,
    )
    app.state.backend = backend
    app.state.waiting_room = WaitingRoom(backend.database)
    app.state.monitor = Monitor(backend)
    for resource in (jobs, problems, initializations, workers, health):
        app.include_router(resource.router)
    add_dashboard(app)
    handle_errors(app)
    complete_schema(app)
    app.add_middleware(Guard, backend.settings, Keyring(backend.settings, backend.database))
    app.add_middleware(Stopwatch)
    return app
