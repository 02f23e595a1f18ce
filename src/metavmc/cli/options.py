"""Options that several commands share, singly and in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Wait = Annotated[bool, Option("--wait/--no-wait", help="With --no-wait, queue the job and print its id.")]
Limit = Annotated[int, Option(min=1, help="List at most this many, newest first.")]
Data = Annotated[
    Path | None,
    Option(file_okay=False, help="The data folder. Default: METAVMC_DATA, or the user's data folder."),
]
Samples = Annotated[int | None, Option(help="Samples in each step. Default: 128.")]
Optimizer = Annotated[Literal["sgd", "adam", "sr"] | None, Option(help="How the network adapts.")]
Betas = Annotated[
    list[str] | None, Option("--beta", "--betas", help="Inverse temperatures, as in 0.5,1; or repeat it.")
]


def given(**settings: object) -> dict[str, Any]:
    """The fields that the user set. The service holds the defaults of the others."""
    return {name: value for name, value in settings.items() if value is not None}


def listed(texts: list[str] | None) -> list[str] | None:
    """The items of an option that may be repeated, or hold several with commas."""
    return [item for text in texts or () for item in text.replace(",", " ").split()] or None


@dataclass(frozen=True)
class Launch:
    """What every job takes."""

    seed: Annotated[int | None, Option(help="Decides the result. Default: drawn and recorded.")] = None
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="Where the job runs.")] = None
    priority: Annotated[int | None, Option(help="From -100 to 100; higher runs first. Default: 0.")] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Make a parameter whose type is a dataclass stand for the options that its annotated fields declare."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[Any, list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if not is_dataclass(group := parameter.annotation):
            parameters.append(parameter)
            continue
        options = [field for field in fields(group) if get_origin(field.type) is Annotated]
        groups[name] = group, [field.name for field in options]
        parameters += [
            parameter.replace(name=field.name, annotation=field.type, default=field.default)
            for field in options
        ]

    @wraps(command)
    def expanded(**values: object) -> None:
        for name, (group, members) in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members})
        command(**values)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
