"""`serve` and `worker`. Their packages are found through entry points, so the library imports neither."""

from typing import Annotated, Any

from typer import Option

from metavmc.cli.options import Data
from metavmc.errors import UnavailableError
from metavmc.paths import DEFAULT_PORT, data_folder

# The API's own process never imports the numerics, so their absence would show only in the first job.
_SERVER_MODULES = ("celery", "fastapi", "sqlalchemy", "torch", "uvicorn")


def require_server() -> None:
    from importlib.util import find_spec

    if missing := [name for name in _SERVER_MODULES if find_spec(name) is None]:
        raise UnavailableError(
            f"a local service needs the server extra ({missing[0]} is missing): "
            'run pip install ".[server]" in the metavmc checkout, or set METAVMC_URL to use another service'
        )


def load_command(name: str) -> Any:
    from importlib.metadata import entry_points

    require_server()
    return entry_points(group="metavmc.commands")[name].load()


def serve(
    data: Data = None,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes a free port.")] = DEFAULT_PORT,
    workers: Annotated[
        int | None, Option(min=0, help="By default one for each GPU, or else one. 0 runs the API alone.")
    ] = None,
) -> None:
    """Run the API, the dashboard and workers."""
    load_command("serve")(data or data_folder(), host, port, workers)


def worker(
    data: Data = None,
    device: Annotated[str, Option(help="auto, cpu or cuda:K.")] = "auto",
    check: Annotated[
        bool, Option("--check", help="Start none; succeed only if a worker on this host is alive.")
    ] = False,
) -> None:
    """Run one more worker."""
    if check:
        load_command("admin").check_worker(data or data_folder())
    else:
        load_command("worker")(data or data_folder(), device)
