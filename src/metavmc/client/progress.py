"""A job's progress on stderr: a bar in a terminal, and a line for each stage in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from metavmc.spec.records import Job


def _stage(job: Job) -> str:
    return job.progress.stage if job.status == "running" and job.progress else job.status


def _detail(job: Job) -> str:
    if job.progress is None:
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
    logged = set()

    def show(job: Job) -> None:
        fraction = job.progress.fraction if job.progress else 0.0
        bar.update(task, description=_stage(job), completed=fraction, detail=_detail(job))
        milestone = (_stage(job), int(fraction * 5))
        if bar.disable and job.status == "running" and job.progress and milestone not in logged:
            logged.add(milestone)
            console.out(f"{fraction:4.0%} {_stage(job)}  {_detail(job)}".rstrip(), highlight=False)

    if bar.disable:
        yield show
    else:
        with bar:
            yield show
