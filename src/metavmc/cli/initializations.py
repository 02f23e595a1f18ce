"""`metavmc initializations`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from metavmc.cli import completion
from metavmc.cli import options as o
from metavmc.cli.completion import start_option
from metavmc.cli.delivery import check_target
from metavmc.cli.inputs import Reading, check_readable, read_input
from metavmc.cli.local import connect
from metavmc.cli.options import with_groups
from metavmc.cli.terminal import say_json, say_table, tell

if TYPE_CHECKING:
    from metavmc.spec.starts import Weights

app = Typer(help="List, match, move and delete learned starts.")

Ref = Annotated[
    str,
    Argument(help="An id, a name (its newest version) or name@version.", autocompletion=completion.starts),
]
WeightsFile = Annotated[
    Path | None, Option("--output", "-o", dir_okay=False, help="Save the weights: .npz, or else safetensors.")
]


@app.command("list")
def list_starts(
    name: Annotated[str | None, Option(help="List the versions under this name.")] = None,
    limit: o.Limit = 50,
    as_json: o.Json = False,
) -> None:
    """List stored starts."""
    from metavmc.cli.summaries.resources import say_starts

    with connect() as client:
        starts = list(islice(client.initializations.list(name=name), limit))
        say_json(starts) if as_json else say_starts(starts)


@app.command()
def show(ref: Ref, as_json: o.Json = False) -> None:
    """Show a start's lineage and scores."""
    from metavmc.cli.summaries.resources import say_start

    with connect() as client:
        start = client.initializations.get(ref)
        say_json(start) if as_json else say_start(start)


@app.command()
def weights(ref: Ref, output: WeightsFile = None) -> None:
    """List a start's tensors, or save them."""
    with connect() as client:
        tensors = client.initializations.weights(ref)
        say_table(((name, tensor.shape) for name, tensor in sorted(tensors.items())), ("tensor", "shape"))
        if output:
            _save(tensors, output)


@app.command()
@with_groups
def match(
    file: Annotated[Path, Argument(help="A problem file, or - for standard input.")],
    *,
    initialization: Annotated[str, start_option("Take this start, whether or not it ranks first.")] = "auto",
    reading: Reading,
    output: WeightsFile = None,
    as_json: o.Json = False,
) -> None:
    """Rank the stored starts for a problem, and get weights for it."""
    from metavmc.cli.summaries.results import say_summary, summary_of

    check_readable([file])
    if output:
        check_target(output, [file])
    with connect() as client:
        (problem,) = reading.references(client, [file])
        result = client.initializations.match(problem, initialization=initialization)
        say_json(result) if as_json else say_summary(summary_of(result))
        if output:
            _save(client.initializations.weights(result), output)


@app.command()
def export(
    ref: Ref,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="Default: NAME@VERSION.safetensors.")
    ] = None,
) -> None:
    """Save a start with its lineage, for another service to import."""
    with connect() as client:
        start = client.initializations.get(ref)
        content = client.initializations.export(start)
        target = output or Path(Path(f"{start.label}.safetensors").name)
        # A file that the user did not name is never replaced: it may come from another service.
        with target.open("wb" if output else "xb") as file:
            file.write(content)
        tell(f"Saved {target}")


@app.command("import")
def import_start(
    file: Annotated[Path, Argument(help="A file that export wrote.")],
    name: Annotated[str | None, Option(help="Store it under this name, not its own.")] = None,
    as_json: o.Json = False,
) -> None:
    """Store an exported start."""
    from metavmc.cli.summaries.resources import say_starts

    content = read_input(file)
    with connect() as client:
        start = client.initializations.import_(content, name=name)
        say_json(start) if as_json else say_starts([start])


@app.command()
def delete(ref: Ref) -> None:
    """Delete one version of a start that no job uses."""
    with connect() as client:
        start = client.initializations.get(ref)
        client.initializations.delete(start)
        tell(f"Deleted {start.label}")


def _save(tensors: "Weights", output: Path) -> None:
    import numpy as np
    import safetensors.numpy

    with output.open("wb") as file:
        if output.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, **tensors)
        else:
            file.write(safetensors.numpy.save(tensors))
    tell(f"Saved {output}")
