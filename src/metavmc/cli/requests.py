"""`metavmc submit` and `metavmc example`: jobs as JSON."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from metavmc.cli import completion
from metavmc.cli import options as o
from metavmc.cli.delivery import Delivery, is_folder
from metavmc.cli.follow import Order, run_jobs
from metavmc.cli.inputs import check_readable, parse_object, read_input
from metavmc.cli.options import with_groups
from metavmc.cli.terminal import say_table
from metavmc.errors import InvalidInputError, NotFoundError


@with_groups
def submit(
    specs: Annotated[list[Path], Argument(help="Jobs' bodies as JSON files, or - for standard input.")],
    *,
    delivery: Delivery,
    wait: o.Wait = True,
) -> None:
    """Run jobs of any kind from JSON files. Several run side by side."""
    check_readable(specs)
    outputs = [delivery.output] * len(specs)
    if len(specs) > 1 and (delivery.plot or (delivery.output and not is_folder(delivery.output))):
        raise InvalidInputError("for several jobs, --output is a folder, and --plot cannot be used")
    if len(specs) > 1 and delivery.output:
        outputs = [delivery.output / spec.stem for spec in specs]
        if len(set(outputs)) < len(outputs):
            raise InvalidInputError("each job's folder is named after its file, so the names must differ")
    orders = [
        Order(parse_object(read_input(spec), spec), replace(delivery, inputs=specs, output=output))
        for spec, output in zip(specs, outputs, strict=True)
    ]
    run_jobs(orders, wait)


def example(name: Annotated[str | None, Argument(autocompletion=completion.examples)] = None) -> None:
    """List the example jobs, or print one to edit and submit."""
    from metavmc.spec.examples import EXAMPLES

    if name is None:
        rows = ((key, each.request["kind"], each.summary) for key, each in EXAMPLES.items())
        say_table(rows, ("name", "kind", "does"))
    elif name in EXAMPLES:
        fields = (
            f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in EXAMPLES[name].request.items()
        )
        print("{", ",\n".join(fields), "}", sep="\n")
    else:
        raise NotFoundError(f"no example is named {name!r}; there are {', '.join(EXAMPLES)}")
