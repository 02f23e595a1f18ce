"""A job's progress: a bar in a terminal or a notebook, and a line for each stage in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from metavmc.spec.records import Job

Show = Callable[[Job], None]
_Draw = Callable[[str, float, str], None]
"""Takes the stage, the fraction and the detail."""

_LONG_QUEUE_SECONDS = 5
_BAR_CELLS = 24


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
def progress_bar(wanted: bool | None) -> Iterator[Show | None]:
    """Gives a function that shows the job's latest state. By default, only where someone is watching."""
    in_notebook = "ipykernel" in sys.modules
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if wanted is None:  # The bars of several threads would write over each other.
        wanted = watched and threading.current_thread() is threading.main_thread()
    if not wanted:
        yield None
        return
    began = time.monotonic()
    with (_in_notebook if in_notebook else _in_terminal if watched else _in_log)() as draw:

        def show(job: Job) -> None:
            stage = job.progress.stage if job.status == "running" and job.progress else job.status
            draw(
                stage, job.progress.fraction if job.progress else 0.0, _detail(job, time.monotonic() - began)
            )

        yield show


@contextmanager
def _in_terminal() -> Iterator[_Draw]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(_BAR_CELLS),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False, table_column=Column(overflow="fold")),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("queued", total=1.0, detail="")
        yield lambda stage, done, detail: bar.update(task, description=stage, completed=done, detail=detail)


@contextmanager
def _in_notebook() -> Iterator[_Draw]:
    """Rich needs widgets there, but every notebook lets a carriage return redraw a line."""
    began, width = time.monotonic(), 0

    def draw(stage: str, fraction: float, detail: str) -> None:
        nonlocal width
        bar = ("█" * round(fraction * _BAR_CELLS)).ljust(_BAR_CELLS, "░")
        line = f"{stage} {bar} {fraction:4.0%} {timedelta(seconds=int(time.monotonic() - began))} {detail}"
        width = max(width, len(line))
        print("\r" + line.ljust(width), end="", flush=True)

    try:
        yield draw
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", flush=True)


@contextmanager
def _in_log() -> Iterator[_Draw]:
    logged = set()

    def draw(stage: str, fraction: float, detail: str) -> None:
        if detail and (milestone := (stage, int(fraction * 5))) not in logged:
            logged.add(milestone)
            print(f"{fraction:4.0%} {stage}  {detail}", file=sys.stderr, flush=True)

    yield draw
