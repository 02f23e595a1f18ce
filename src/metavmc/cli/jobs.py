"""`metavmc jobs`."""

from itertools import islice
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from metavmc.cli import options as o
from metavmc.cli.follow import Delivery, watch_job
from metavmc.cli.local import connect
from metavmc.cli.terminal import say, say_json, say_table, tell

app = Typer(help="List, follow, cancel, resume and delete jobs.")

JobId = Annotated[str, Argument(metavar="JOB", help="The job's id.")]
JobIds = Annotated[list[str], Argument(metavar="JOB...", help="The jobs' ids.")]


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
    from metavmc.cli.summaries import say_jobs

    with connect() as client:
        jobs = list(islice(client.jobs(status=status, kind=kind, parent=parent), limit))
        say_json(jobs) if as_json else say_jobs(jobs)


@app.command()
def show(job: JobId, as_json: o.Json = False) -> None:
    """Show a job's status and request."""
    from metavmc.cli.summaries import say_job

    with connect() as client:
        say_json(client.job(job)) if as_json else say_job(client.job(job))


@app.command()
def wait(
    job: JobId,
    timeout: Annotated[float | None, Option(min=0, help="Give up after this many seconds.")] = None,
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
) -> None:
    """Follow a job until it ends, and print its result."""
    delivery = Delivery(as_json, output, plot, quiet)
    with connect() as client:
        watch_job(client, job, delivery, timeout)


@app.command()
def result(job: JobId, as_json: o.Json = False, output: o.Output = None, plot: o.Plot = None) -> None:
    """Print or save the result of a finished job."""
    delivery = Delivery(as_json, output, plot)
    with connect() as client:
        delivery.hand_over(client, job, client.result(job))


@app.command()
def best(job: JobId, as_json: o.Json = False) -> None:
    """Print the best answer so far."""
    with connect() as client:
        Delivery(as_json).hand_over(client, job, client.best(job))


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
def resume(
    job: JobId,
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Go on with a cancelled or failed job from its checkpoint."""
    delivery = Delivery(as_json, output, plot, quiet, wait)
    with connect() as client:
        resumed = client.resume(job)
        if wait:
            watch_job(client, job, delivery)
        else:
            delivery.announce(resumed)


@app.command()
def delete(jobs: JobIds) -> None:
    """Stop and delete jobs, with their results. Learned starts stay."""
    with connect() as client:
        for job in jobs:
            client.delete(job)
            tell(f"Deleted job {job}")
