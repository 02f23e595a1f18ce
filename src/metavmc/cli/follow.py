"""Run a job for a command: wait for it, deal with Ctrl-C, and hand over what it made."""

import signal
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from metavmc.cli.local import connect, remark_if_temporary
from metavmc.cli.terminal import say, say_json, tell
from metavmc.errors import ConflictError, InvalidInputError, JobError, JobFailedError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.records import Job
    from metavmc.spec.results import Result

_INTERRUPTED = 130
_CANCEL_SECONDS = 20
_OUTPUT_SUFFIXES = (".json", ".csv", ".npz", ".png", ".safetensors")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def check_target(target: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse a file that could not be written, or should not be, before any work is done."""
    if not target.parent.is_dir():
        raise InvalidInputError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.exists() and any(file.exists() and file.samefile(target) for file in inputs):
        raise InvalidInputError(f"{target} is an input of this command; choose another name for the output")


@dataclass(frozen=True)
class Delivery:
    """How the user wants a job's result."""

    as_json: bool = False
    output: Path | None = None
    plot: Path | None = None
    quiet: bool = False
    wait: bool = True
    inputs: Sequence[Path] = ()
    """The command's files. No output replaces one."""
    names: Sequence[str] = ()
    """What the user calls each problem of the job."""

    def __post_init__(self) -> None:
        if not self.wait and (self.output or self.plot):
            raise InvalidInputError("--output and --plot need the result, so they cannot go with --no-wait")
        if self.plot:
            self._check(self.plot, "--plot", _PLOT_SUFFIXES)
        if self.output and not self._to_folder(self.output):
            self._check(self.output, "--output", _OUTPUT_SUFFIXES, ", or be a folder")

    def announce(self, job: "Job") -> None:
        """In place of a result, for a user who does not wait."""
        say_json(job) if self.as_json else say(job.id)
        remark_if_temporary(job.id)

    def hand_over(self, client: "Client", job_id: str, result: "Result") -> None:
        from metavmc.cli.summaries import say_result
        from metavmc.spec.results import FineTuneResult

        if self.as_json:
            say_json(result)
        else:
            say_result(result, client, job_id, self.names)
        if self.output:
            self._save(client, job_id, result, self.output)
        if self.plot:
            try:
                client.plot(job_id).savefig(self.plot, dpi=150)
                tell(f"Saved {self.plot}")
            except ConflictError as error:  # A tiny problem is solved exactly, in no steps.
                tell(f"Did not save {self.plot}: {error}")
        if isinstance(result, FineTuneResult) and (errors := [p.error for p in result.problems if p.error]):
            raise JobFailedError(
                f"{len(errors)} of {len(result.problems)} problems failed: {errors[0]}", job_id
            )

    def _check(self, target: Path, option: str, suffixes: Sequence[str], otherwise: str = "") -> None:
        if target.suffix.lower() not in suffixes:
            raise InvalidInputError(f"{option} must end in one of {', '.join(suffixes)}{otherwise}")
        check_target(target, self.inputs)

    @staticmethod
    def _to_folder(output: Path) -> bool:
        return output.is_dir() or not (output.exists() or output.suffix[1:].isalpha())

    def _save(self, client: "Client", job_id: str, result: "Result", output: Path) -> None:
        names = ["result.json", *result.artifacts]
        if self._to_folder(output):
            output.mkdir(parents=True, exist_ok=True)
            targets = {name: output / Path(name).name for name in names}
        elif fitting := [name for name in names if name.endswith(output.suffix.lower())]:
            targets = {fitting[0]: output}
        else:
            raise InvalidInputError(f"job {job_id} has no {output.suffix} file; it has {', '.join(names)}")
        for name, target in targets.items():
            check_target(target, self.inputs)
            is_result = name == names[0]
            target.write_bytes(
                result.model_dump_json().encode() if is_result else client.artifact(job_id, name)
            )
            tell(f"Saved {target}")


def run_job(build: Callable[["Client"], dict[str, Any]], delivery: Delivery) -> None:
    """Submit the job that `build` describes and see it through. Ctrl-C cancels it."""
    fate = "No job was submitted."
    try:
        with _terminate_as_interrupt(), connect() as client:
            spec, key, job = build(client), uuid.uuid4().hex, None
            try:
                fate = "To see what became of the job: metavmc jobs list"
                job = client.submit(spec, idempotency_key=key)
                fate = f"To see what became of the job: metavmc jobs show {job.id}"
                result = client.wait(job, progress=not delivery.quiet) if delivery.wait else None
            except KeyboardInterrupt:
                # If the reply was cut off, the key finds the job that the service may have made.
                _cancel(client, (job or client.submit(spec, idempotency_key=key)).id, delivery)
                raise typer.Exit(_INTERRUPTED) from None
            if result is None:
                delivery.announce(job)
            else:
                delivery.hand_over(client, job.id, result)
    except KeyboardInterrupt:
        tell(f"Interrupted. {fate}")
        raise


def watch_job(client: "Client", job_id: str, delivery: Delivery, timeout: float | None = None) -> None:
    """Wait for a job that was there before. Ctrl-C leaves it alone."""
    try:
        result = client.wait(job_id, timeout=timeout, progress=not delivery.quiet)
    except KeyboardInterrupt:
        tell(f"Stopped waiting. Job {job_id} was not cancelled; to do so: metavmc jobs cancel {job_id}")
        remark_if_temporary(job_id)
        raise typer.Exit(_INTERRUPTED) from None
    delivery.hand_over(client, job_id, result)


def _cancel(client: "Client", job_id: str, delivery: Delivery) -> None:
    tell(f"Cancelling job {job_id}")
    with suppress(ConflictError):  # It has just ended.
        client.cancel(job_id)
    status = client.job(job_id, wait=_CANCEL_SECONDS).status
    with suppress(ConflictError, JobError):
        delivery.hand_over(client, job_id, client.result(job_id))
    if status == "cancelled":
        tell(f"Job {job_id} was cancelled. To go on from where it stopped: metavmc jobs resume {job_id}")
    elif status == "running":
        tell(f"Job {job_id} stops after its present step. To see it: metavmc jobs show {job_id}")
    else:
        tell(f"Job {job_id} had already {status}.")


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Or a command that `timeout` ends would leave its job in the way of the next one."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
