"""A job's progress on stderr: a bar in a terminal, and a line for each stage in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from metavmc.spec.records import Job

_LONG_QUEUE_SECONDS = 5


def _stage(job: Job) -> str:
    return job.progress.stage if job.status == "running" and job.progress else job.status


def _detail(job: Job, seconds: float) -> str:
    if job.status == "queued" and job.progress and job.progress.stage.startswith("waiting"):
        return job.progress.stage
    if job.status == "queued" and seconds > _LONG_QUEUE_SECONDS:
        return "no worker is free yet (after an install, the first one compiles its kernels)"
    if job.status != "running" or job.progress is None:
        return ""
    parts = {"step": job.progress.step, "best": job.progress.best}
    return "  ".join(f"{name} {value:.8g}" for name, value in parts.items() if value is not None)


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Callable[[Job], None]]:
    """Gives a function that shows the job's latest state."""
    if not enabled:
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )
    task = bar.add_task("queued", total=1.0, detail="")
    began, logged = time.monotonic(), set()

    def show(job: Job) -> None:
        fraction = job.progress.fraction if job.progress else 0.0
        stage, detail = _stage(job), _detail(job, time.monotonic() - began)
        bar.update(task, description=stage, completed=fraction, detail=detail)
        milestone = (stage, int(fraction * 5))
        if bar.disable and detail and milestone not in logged:
            logged.add(milestone)
            console.out(f"{fraction:4.0%} {stage}  {detail}", highlight=False)

    if bar.disable:
        yield show
    else:
        with bar:
            yield show
