"""Hand a job's result over: print it, save its files and its figure, and judge it for the exit code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from metavmc.cli.terminal import say_json, tell
from metavmc.errors import ConflictError, InvalidInputError, JobError, JobFailedError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.results import Result

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_OUTPUT_SUFFIXES = {
    "fine_tune": (".json", ".csv", ".safetensors"),
    "meta_train": (".json", ".safetensors"),
    "match": (".json", ".safetensors"),
    "sample": (".json", ".npz", ".csv"),
    "study": (".json", ".csv", ".png"),
}


class DoubtfulResultError(JobError):
    """With --strict: the job ran, but did not converge or missed its target."""


def check_target(target: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse a file that could not be written, or should not be, before any work is done."""
    if not target.parent.is_dir():
        raise InvalidInputError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.exists() and any(file.exists() and file.samefile(target) for file in inputs):
        raise InvalidInputError(f"{target} is an input of this command; choose another name for the output")


def is_folder(output: Path) -> bool:
    return output.is_dir() or not (output.exists() or output.suffix[1:].isalpha())


@dataclass(frozen=True)
class Delivery:
    """How the user wants a job's result."""

    as_json: Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")] = False
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Save the result (.json), the solutions or the table (.csv), the draws (.npz), "
            "the weights (.safetensors), or all files (a folder).",
        ),
    ] = None
    plot: Annotated[Path | None, Option(dir_okay=False, help="Save a figure as .png, .svg or .pdf.")] = None
    strict: Annotated[
        bool, Option("--strict", help="Exit with 4 if the job did not converge, or missed its target.")
    ] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False
    inputs: Sequence[Path] = ()
    """The command's files. No output replaces one."""
    names: Sequence[str] = ()
    """What the user calls each problem of the job."""

    def check(self, kind: object, wait: bool = True) -> None:
        """Refuse what a job of this kind could not deliver, before it runs."""
        if not wait and (self.output or self.plot or self.strict):
            raise InvalidInputError("--output, --plot and --strict need the result: leave out --no-wait")
        if self.plot:
            self._check_file(self.plot, "--plot", _PLOT_SUFFIXES)
            import metavmc.plots  # noqa: F401  It says so if Matplotlib is missing.
        if self.output and not is_folder(self.output):
            suffixes = _OUTPUT_SUFFIXES.get(str(kind), (self.output.suffix.lower(),))
            self._check_file(self.output, "--output", suffixes, ", or be a folder")

    def hand_over(self, client: "Client", result: "Result") -> None:
        from metavmc.cli.summaries.results import say_result, summary_of
        from metavmc.spec.results import FineTuneResult

        job = client.job(result)
        say_json(result) if self.as_json else say_result(result, job, self.names)
        if self.output:
            self._save(client, result, self.output)
        if self.plot:
            _save_plot(result, self.plot)
        if isinstance(result, FineTuneResult) and (errors := [p.error for p in result.problems if p.error]):
            count = f"{len(errors)} of {len(result.problems)}"
            raise JobFailedError(f"{count} problems failed: {errors[0]}", job.id)
        if self.strict and (reason := summary_of(result, job).doubt):
            raise DoubtfulResultError(reason, job.id)

    def _check_file(self, target: Path, option: str, suffixes: Sequence[str], otherwise: str = "") -> None:
        if target.suffix.lower() not in suffixes:
            raise InvalidInputError(f"{option} must end in one of {', '.join(suffixes)}{otherwise}")
        check_target(target, self.inputs)

    def _save(self, client: "Client", result: "Result", output: Path) -> None:
        if not is_folder(output):
            output.write_bytes(_content(client, result, output.suffix.lower()))
            tell(f"Saved {output}")
            return
        names = ["result.json", *result.artifacts]
        output.mkdir(parents=True, exist_ok=True)
        for name in names:
            check_target(output / Path(name).name, self.inputs)
        result.save(output)
        tell(f"Saved {', '.join(names)} in {output}")


def _content(client: "Client", result: "Result", suffix: str) -> bytes:
    from metavmc.formats.temperatures import temperatures_csv
    from metavmc.spec.results import MetaTrainResult, SampleResult

    match result, suffix:
        case _, ".json":
            return result.model_dump_json().encode()
        case SampleResult() as sampled, ".csv":
            return temperatures_csv(sampled)
        case MetaTrainResult(initialization=start), ".safetensors" if start:
            return client.initializations.export(start)
    # Of a mixed job's two tables, solutions.csv comes last.
    if fitting := [name for name in result.artifacts if name.endswith(suffix)]:
        return result.artifact(fitting[-1])
    raise InvalidInputError(f"job {result.job_id} has no {suffix} file; a folder as --output gets all it has")


def _save_plot(result: "Result", file: Path) -> None:
    from metavmc.plots.results import plot

    try:
        plot(result).savefig(file, dpi=150)
        tell(f"Saved {file}")
    except ConflictError as error:  # It was cancelled before its first step.
        tell(f"Did not save {file}: {error}")
