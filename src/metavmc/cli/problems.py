"""`metavmc problems`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from metavmc.cli import completion
from metavmc.cli import options as o
from metavmc.cli.inputs import Reading, check_readable
from metavmc.cli.local import connect
from metavmc.cli.options import with_groups
from metavmc.cli.terminal import say_json, tell

app = Typer(help="Store, list and delete problems.")

ProblemId = Annotated[
    str, Argument(metavar="PROBLEM", help="The problem's id.", autocompletion=completion.problems)
]
ProblemIds = Annotated[
    list[str], Argument(metavar="PROBLEM...", help="The problems' ids.", autocompletion=completion.problems)
]


@app.command()
@with_groups
def add(
    files: Annotated[list[Path], Argument(help="Problem files, or - for standard input.")],
    *,
    reading: Reading,
    as_json: o.Json = False,
) -> None:
    """Store each file's problem, and print its id."""
    from metavmc.cli.summaries.resources import say_problems

    check_readable(files)
    with connect() as client:
        stored = reading.upload(client, files)
        say_json(stored) if as_json else say_problems(stored)


@app.command("list")
def list_problems(limit: o.Limit = 50, as_json: o.Json = False) -> None:
    """List stored problems."""
    from metavmc.cli.summaries.resources import say_problems

    with connect() as client:
        stored = list(islice(client.problems.list(), limit))
        say_json(stored) if as_json else say_problems(stored)


@app.command()
def show(problem: ProblemId, as_json: o.Json = False) -> None:
    """Show a problem's size, and how its file was read."""
    from metavmc.cli.summaries.resources import say_problem

    with connect() as client:
        info = client.problems.get(problem)
        say_json(info) if as_json else say_problem(info)


@app.command()
def export(problem: ProblemId) -> None:
    """Print the whole problem as JSON."""
    with connect() as client:
        say_json(client.problems.content(problem))


@app.command()
def delete(problems: ProblemIds) -> None:
    """Delete problems that no job uses."""
    with connect() as client:
        for problem in problems:
            client.problems.delete(problem)
            tell(f"Deleted problem {problem}")
