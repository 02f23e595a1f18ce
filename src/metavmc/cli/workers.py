"""`metavmc workers`."""

from metavmc.cli import options as o
from metavmc.cli.local import connect, standing_url
from metavmc.cli.terminal import say_json, tell


def workers(as_json: o.Json = False) -> None:
    """List the live workers, with their devices and their jobs."""
    from metavmc.cli.summaries.resources import say_workers

    alive = []
    if standing_url():  # A temporary service would only list its own worker.
        with connect() as client:
            alive = list(client.workers())
    say_json(alive) if as_json else say_workers(alive)
    if not alive:
        tell(f"No worker is alive. To start one: metavmc {'worker' if standing_url() else 'serve'}")
