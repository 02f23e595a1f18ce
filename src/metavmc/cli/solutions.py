"""Answers and fixed values that `metavmc solve` is given."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metavmc.cli.terminal import tell
from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.ensembles import ProblemRef

_JOB = re.compile(r"([0-9a-f]{32})(?::(\d+))?")


def _read(file: Path) -> list[dict[str, int]]:
    from metavmc.formats.export import read_solutions

    try:
        return read_solutions(file.read_bytes())
    except InvalidInputError as error:
        raise InvalidInputError(f"{file}: {error}") from None


def initial_solutions(sources: Iterable[str]) -> list[dict[str, Any]]:
    """Each source is a CSV file, or a job's id with an optional `:index`."""
    solutions: list[dict[str, Any]] = []
    for source in sources:
        if (job := _JOB.fullmatch(source)) and not Path(source).exists():
            solutions.append({"job_id": job[1], "index": int(job[2] or 0)})
        else:
            solutions += _read(Path(source))
    return solutions


def without_gone_names(
    solutions: list[dict[str, Any]], client: "Client", problems: Sequence["ProblemRef"]
) -> list[dict[str, Any]]:
    """A file is the answer to an earlier problem, which may have had vertices that are gone."""
    if all(isinstance(solution.get("job_id"), str) for solution in solutions):
        return solutions
    names = {label for each in problems for label in client.problems.content(each.id).labels or ()}
    if not any(isinstance(name, str) for name in names):
        return solutions
    known, kept = set(map(str, names)), []
    for solution in solutions:
        if (own := {name: value for name, value in solution.items() if name in known}) and own != solution:
            tell(f"The problem lacks {len(solution) - len(own)} of the variables of an initial solution.")
        kept.append(own if own and not isinstance(solution.get("job_id"), str) else solution)
    return kept


def fixed_values(settings: Iterable[str]) -> dict[str, int]:
    """Each setting is `LABEL=VALUE`, or a CSV file of them."""
    fixed: dict[str, int] = {}
    for setting in settings:
        if pair := re.fullmatch(r"(.*)=([+-]?\d{1,9})", setting, re.DOTALL):
            given = [{pair[1]: int(pair[2])}]
        elif not Path(setting).exists() or len(given := _read(Path(setting))) > 1:
            raise InvalidInputError(
                f"--fix takes LABEL=VALUE, or a CSV file with one solution, not {setting}"
            )
        if clash := [name for name, value in given[0].items() if fixed.setdefault(name, value) != value]:
            raise InvalidInputError(f"--fix gives {clash[0]} two values")
    return fixed
