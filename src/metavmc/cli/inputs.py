"""Users' files and families on their way into a request. `-` is standard input."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from metavmc.cli import completion
from metavmc.cli.options import given
from metavmc.cli.terminal import tell
from metavmc.errors import InvalidInputError
from metavmc.summary.values import reading_text

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.ensembles import ProblemRef
    from metavmc.spec.records import ProblemInfo


_LATTICES = ("edwards_anderson", "ferromagnet")


def _is_stdin(file: Path) -> bool:
    return str(file) == "-"


def check_readable(files: Iterable[Path]) -> None:
    """Fail before a service is started."""
    for file in files:
        if file.is_dir():
            raise InvalidInputError(f"{file} is a folder; name its files, as in {file / '*'}")
        if re.fullmatch(r"[\d.]*\d", str(file)) and not file.exists():
            raise InvalidInputError(f"{file} is no file; join numbers with commas, as in --beta 0.5,1")
        if not _is_stdin(file):
            file.stat()


def read_input(file: Path) -> bytes:
    return sys.stdin.buffer.read() if _is_stdin(file) else file.read_bytes()


def parse_object(text: str | bytes, origin: object) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidInputError(f"{origin} must hold one JSON object")
    return value


@dataclass(frozen=True)
class Reading:
    """How problem files are read."""

    format: Annotated[str | None, Option(help="The file format, where the file cannot tell.")] = None
    type: Annotated[
        Literal["maxcut", "qubo", "ising"] | None,
        Option(case_sensitive=False, help="What a graph or a matrix means. Default: maxcut."),
    ] = None
    sense: Annotated[
        Literal["min", "max"] | None,
        Option(case_sensitive=False, help="Whether to minimise or maximise a QUBO."),
    ] = None
    colors: Annotated[int | None, Option(help="Colour the graph with this many colours.")] = None
    index: Annotated[int | None, Option(help="Which problem in a file of several, counted from 1.")] = None
    encoding: Annotated[str | None, Option(help="The codec of files that are not UTF-8, as in cp1252.")] = (
        None
    )

    def upload(self, client: "Client", files: Iterable[Path]) -> list["ProblemInfo"]:
        """Store each file's problem. An error names its file."""
        stored = []
        for file in files:
            name = "stdin" if _is_stdin(file) else file.name
            try:
                stored.append(client.problems.upload(read_input(file), filename=name, **asdict(self)))
            except InvalidInputError as error:
                raise InvalidInputError(f"{file}: {str(error).removeprefix(f'{name}: ')}") from None
        return stored

    def references(self, client: "Client", files: Iterable[Path], told: bool = False) -> list["ProblemRef"]:
        """`told` is for a job whose summary does not say how its files were read."""
        stored = self.upload(client, files)
        for text in dict.fromkeys(reading_text(each.source) for each in stored if told and each.source):
            tell(f"Read as {text}")
        return [problem.ref for problem in stored]


@dataclass(frozen=True)
class Family:
    """An ensemble of problems."""

    ensemble: Annotated[
        str | None,
        Option(
            help="A family such as erdos_renyi, sk or edwards_anderson; or one as JSON, or in a .json file.",
            autocompletion=completion.ensembles,
        ),
    ] = None
    n: Annotated[int | None, Option("--n", help="The size of the ensemble's problems.")] = None
    shape: Annotated[str | None, Option(help="The sides of its lattice, as in 16x16.")] = None
    p: Annotated[float | None, Option("--p", help="The density of its problems.")] = None
    sigma: Annotated[float | None, Option(help="The noise of a perturbed ensemble.")] = None

    def __post_init__(self) -> None:
        if self.ensemble is None and (stray := given(**asdict(self))):
            raise InvalidInputError(f"--{next(iter(stray))} describes a family, so it needs --ensemble")

    @property
    def files(self) -> list[Path]:
        text = self.ensemble or ""
        return [Path(text)] if text.lower().endswith(".json") else []

    def body(self, reading: Reading | None = None) -> dict[str, Any] | None:
        """`reading` is that of a command with no file. Only its colours can apply to a family."""
        if self.ensemble is None:
            return None
        if self.files:
            named = parse_object(self.files[0].read_bytes(), self.ensemble)
        elif self.ensemble.lstrip().startswith("{"):
            named = parse_object(self.ensemble, "--ensemble")
        else:
            named = {"type": self.ensemble.lower()}
        options = given(**asdict(reading)) if reading else {}
        if stray := sorted(options.keys() - {"colors"}):
            raise InvalidInputError(f"--{stray[0]} says how to read a file, so it cannot go with --ensemble")
        if self.n is not None and named.get("type") in _LATTICES:
            raise InvalidInputError(f"{named['type']} takes --shape, as in 8x8, and not --n")
        sides = self.shape and self.shape.lower().replace(",", "x").split("x")
        return named | given(n=self.n, shape=sides, p=self.p, sigma=self.sigma) | options
