"""Users' files on their way into a request. `-` is standard input."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.records import ProblemInfo


def _is_stdin(file: Path) -> bool:
    return str(file) == "-"


def check_readable(files: Iterable[Path]) -> None:
    """Fail before a service is started."""
    for file in files:
        if file.is_dir():
            raise InvalidInputError(f"{file} is a folder; name its files, as in {file / '*'}")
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


def upload(client: "Client", files: Iterable[Path], **reading: Any) -> list["ProblemInfo"]:
    """Store each file's problem. An error names its file."""
    stored = []
    for file in files:
        name = "stdin" if _is_stdin(file) else file.name
        try:
            stored.append(client.problems.upload(read_input(file), filename=name, **reading))
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}: {str(error).removeprefix(f'{name}: ')}") from None
    return stored
