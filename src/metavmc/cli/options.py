"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Wait = Annotated[bool, Option("--wait/--no-wait", help="With --no-wait, queue the job and print its id.")]
Limit = Annotated[int, Option(min=1, help="List at most this many, newest first.")]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="Save the result (.json), the solutions or the table (.csv), the samples (.npz), "
        "or all files (a folder).",
    ),
]
Plot = Annotated[Path | None, Option(dir_okay=False, help="Save the job's curves as .png, .svg or .pdf.")]
Data = Annotated[
    Path | None,
    Option(file_okay=False, help="The data folder. Default: METAVMC_DATA, or the user's data folder."),
]

Seed = Annotated[int | None, Option(help="Decides the result. Default: drawn and recorded.")]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="Where the job runs.")]
Samples = Annotated[int | None, Option(help="Samples in each step. Default: 128.")]
Optimizer = Annotated[Literal["sgd", "adam", "sr"] | None, Option(help="How the network adapts.")]

Format = Annotated[str | None, Option("--format", help="The file format, where the file cannot tell.")]
Type = Annotated[
    Literal["maxcut", "qubo", "ising"] | None,
    Option("--type", case_sensitive=False, help="What a graph or a matrix means. Default: maxcut."),
]
Sense = Annotated[
    Literal["min", "max"] | None, Option(case_sensitive=False, help="Whether to minimise or maximise a QUBO.")
]
Colors = Annotated[int | None, Option(help="Colour the graph with this many colours.")]
Index = Annotated[int | None, Option(help="Which problem in a file of several, counted from 1.")]


def given(**fields: object) -> dict[str, Any]:
    """The fields that the user set. The service holds the defaults of the others."""
    return {name: value for name, value in fields.items() if value is not None}
