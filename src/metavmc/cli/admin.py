"""The operator's commands: tokens, backup, restore and pruning."""

import math
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from metavmc.cli.options import Data, Json
from metavmc.cli.service import load_command
from metavmc.cli.terminal import say, say_json, say_table, tell
from metavmc.errors import InvalidInputError
from metavmc.paths import data_folder

tokens = Typer(help="Create, list and revoke named tokens.", no_args_is_help=True)

Name = Annotated[str, Argument(help="Whose token it is. Jobs record this name.")]


def _folder(data: Path | None) -> Path:
    """These commands open the database, so a user who means a remote service must not reach a local one."""
    local = data or os.environ.get("METAVMC_DATA") or os.environ.get("METAVMC_DATABASE_URL")
    if os.environ.get("METAVMC_URL") and not local:
        raise InvalidInputError(
            "this command works on the database, not through METAVMC_URL: "
            "run it on the service's machine, with --data or METAVMC_DATABASE_URL"
        )
    return data or data_folder()


def _place(data: Path | None) -> str:
    return "the Postgres database" if os.environ.get("METAVMC_DATABASE_URL") else str(_folder(data))


def _counted(counts: dict[str, int]) -> str:
    nouns = ("jobs", "problems", "initializations", "tokens")
    return ", ".join(
        f"{counts[noun]:,} {noun[:-1] if counts[noun] == 1 else noun}" for noun in nouns if noun in counts
    )


@tokens.command()
def create(
    name: Name,
    read_only: Annotated[bool, Option("--read-only", help="It can look, but change nothing.")] = False,
    data: Data = None,
) -> None:
    """Print a new token. From the first one on, the service lets nobody in without a token."""
    say(load_command("admin").create_token(_folder(data), name, read_only))
    tell(f"Only its hash is stored in {_place(data)}, so copy it now. Clients read it from METAVMC_TOKEN.")


@tokens.command("list")
def list_tokens(data: Data = None, as_json: Json = False) -> None:
    """List the named tokens, without their secrets."""
    found = load_command("admin").list_tokens(_folder(data))
    if as_json:
        say_json(found)
        return
    rows = (
        (token.name, "read" if token.read_only else "read, write", token.created_at, token.revoked_at)
        for token in found
    )
    say_table(rows, ("NAME", "MAY", "CREATED", "REVOKED"))


@tokens.command()
def revoke(name: Name, data: Data = None) -> None:
    """End a token at once. Its jobs go on."""
    load_command("admin").revoke_token(_folder(data), name)
    tell(f"Revoked {name}.")


def backup(
    file: Annotated[Path, Argument(dir_okay=False, help="A new file, or - for stdout.")], data: Data = None
) -> None:
    """Save the whole database to one file, also while the service runs."""
    if str(file) == "-" and sys.stdout.isatty():
        raise InvalidInputError("stdout is a terminal, which would garble the backup; docker needs -T")
    counts = load_command("admin").backup(_folder(data), None if str(file) == "-" else file)
    tell(f"Saved {_counted(counts)} from {_place(data)}.")


def restore(
    file: Annotated[Path, Argument(dir_okay=False, help="A backup, or - for stdin.")], data: Data = None
) -> None:
    """Load a backup into an empty database, SQLite or Postgres."""
    counts = load_command("admin").restore(_folder(data), None if str(file) == "-" else file)
    tell(f"Restored {_counted(counts)} into {_place(data)}.")


def prune(
    days: Annotated[float, Option(min=0, help="Delete the jobs that ended more than this many days ago.")],
    problems: Annotated[
        bool, Option("--problems", help="Also the problems of that age that nothing uses any more.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
    data: Data = None,
) -> None:
    """Delete old jobs with their results. Initializations, and whatever is in use, stay."""
    if not math.isfinite(days):
        raise InvalidInputError("--days must be a finite number")
    counts = load_command("admin").prune(_folder(data), days, problems, dry_run)
    further = ", and the problems that only those jobs use" if dry_run and problems else ""
    say(f"{'Would delete' if dry_run else 'Deleted'} {_counted(counts)}{further}.")
