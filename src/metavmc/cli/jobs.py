"""`metavmc jobs`."""

from itertools import islice
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from metavmc.cli import completion
from metavmc.cli import options as o
from metavmc.cli.delivery import Delivery
from metavmc.cli.follow import announce, watch_job
from metavmc.cli.local import connect
from metavmc.cli.options import with_groups
from metavmc.cli.terminal import say, say_json, say_table, tell

app = Typer(help="List, follow, cancel, resume and delete jobs.")

JobId = Annotated[str, Argument(metavar="JOB", help="The job's id.", autocompletion=completion.jobs)]
JobIds = Annotated[
    list[str], Argument(metavar="JOB...", help="The jobs' ids.", autocompletion=completion.jobs)
]


@app.command("list")
def list_jobs(
    status: Annotated[
        Literal["queued", "running", "succeeded", "failed", "cancelled"] | None, Option()
    ] = None,
    kind: Annotated[str | None, Option(help="Such as fine_tune or meta_train.")] = None,
    parent: Annotated[str | None, Option(help="List the children of this job.")] = None,
    limit: o.Limit = 50,
    as_json: o.Json = False,
) -> None:
    """List jobs."""
    from metavmc.cli.summaries.resources import say_jobs

    with connect() as client:
        jobs = list(islice(client.jobs(status=status, kind=kind, parent=parent), limit))
        say_json(jobs) if as_json else say_jobs(jobs)


@app.command()
def show(job: JobId, as_json: o.Json = False) -> None:
    """Show a job's status and request."""
    from metavmc.cli.summaries.resources import say_job

    with connect() as client:
        say_json(client.job(job)) if as_json else say_job(client.job(job))


@app.command()
@with_groups
def wait(
    job: JobId,
    *,
    timeout: Annotated[float | None, Option(min=0, help="Give up after this many seconds.")] = None,
    delivery: Delivery,
) -> None:
    """Follow a job until it ends, and print its result."""
    with connect() as client:
        delivery.check(client.job(job).kind)
        watch_job(client, job, delivery, timeout)


@app.command()
@with_groups
def result(job: JobId, *, delivery: Delivery) -> None:
    """Print or save the result of a finished job."""
    with connect() as client:
        found = client.result(job)
        delivery.check(found.kind)
        delivery.hand_over(client, found)


@app.command()
def best(job: JobId, as_json: o.Json = False) -> None:
    """Print the best answer so far."""
    from metavmc.cli.summaries.results import say_result

    with connect() as client:
        say_json(client.best(job)) if as_json else say_result(client.best(job), client.job(job))


@app.command()
def metrics(job: JobId, as_json: o.Json = False) -> None:
    """Print a job's curves, step by step."""
    with connect() as client:
        rows = [metric.model_dump() for metric in client.metrics(job)]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        say_json(rows) if as_json else say_table(([row.get(c) for c in columns] for row in rows), columns)


@app.command()
def cancel(jobs: JobIds) -> None:
    """Stop jobs. Each keeps its best answer and its checkpoint."""
    with connect() as client:
        for job in jobs:
            status = client.job(client.cancel(job), wait=5).status
            say(f"{job} {'stops after its present step' if status == 'running' else status}")


@app.command()
@with_groups
def resume(job: JobId, *, delivery: Delivery, wait: o.Wait = True) -> None:
    """Go on with a cancelled or failed job from its checkpoint."""
    with connect() as client:
        delivery.check(client.job(job).kind, wait)
        resumed = client.resume(job)
        watch_job(client, job, delivery) if wait else announce([resumed], delivery)


@app.command()
def delete(jobs: JobIds) -> None:
    """Stop and delete jobs, with their results. Learned starts stay."""
    with connect() as client:
        for job in jobs:
            client.delete(job)
            tell(f"Deleted job {job}")
