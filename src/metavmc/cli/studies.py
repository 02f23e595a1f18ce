"""`metavmc study`."""

from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, get_args

from typer import Option

from metavmc.cli import options as o
from metavmc.cli.completion import start_option
from metavmc.cli.delivery import Delivery
from metavmc.cli.follow import Order, run_jobs
from metavmc.cli.inputs import Family, parse_object
from metavmc.cli.options import given, listed, with_groups
from metavmc.errors import InvalidInputError


@with_groups
def study(
    *,
    preset: Annotated[
        str | None,
        Option(help="figure1 is Figure 1 of the Meta VMC paper; ea2d, ea3d and coloring compare samplers."),
    ] = None,
    family: Family,
    count: Annotated[int | None, Option(help="Problems to test on. Default: 32, or 4 for samplers.")] = None,
    delivery: Delivery,
    starts: Annotated[
        list[str] | None,
        start_option("random or a stored start; repeat it. Default: random, builtin, a new one.", "--start"),
    ] = None,
    steps: Annotated[int | None, Option(help="The length of each curve. Default: 300.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    reference: Annotated[
        Literal["best", "sdp", "none"] | None,
        Option(help="Divide by the best value found (default), by the SDP bound, or by nothing."),
    ] = None,
    betas: o.Betas = None,
    samplers: Annotated[
        list[str] | None,
        Option(
            "--sampler",
            help="With --beta: a method such as local, a network such as twobo, or a sampler as JSON; "
            "repeat it. Default: local and parallel_tempering.",
        ),
    ] = None,
    launch: o.Launch,
    wait: o.Wait = True,
) -> None:
    """Compare starts, or samplers, on a family of problems."""
    if not (preset or family.ensemble):
        raise InvalidInputError("give --preset figure1, or a family as in --ensemble erdos_renyi --n 50")
    spec = given(
        kind="study",
        preset=preset,
        ensemble=family.body(),
        count=count,
        starts=starts or None,
        steps=steps,
        samples=samples,
        optimizer=optimizer and {"type": optimizer},
        reference=reference,
        betas=listed(betas),
        samplers=[sampler for text in samplers or () for sampler in _samplers(text)] or None,
        **asdict(launch),
    )
    run_jobs([Order(spec, replace(delivery, inputs=family.files))], wait)


def _samplers(text: str) -> list[dict[str, Any]]:
    from metavmc.spec.sampling import Method
    from metavmc.spec.starts import Architecture

    if text.lstrip().startswith("{"):
        return [parse_object(text, "--sampler")]
    known: dict[str, dict[str, Any]] = {method: {"method": method} for method in ("auto", *get_args(Method))}
    known |= {network: {"neural": {"network": network}} for network in get_args(Architecture)}
    names = listed([text.lower()]) or []
    if unknown := [name for name in names if name not in known]:
        raise InvalidInputError(f"--sampler: {unknown[0]!r} is none of {', '.join(known)}")
    return [{"label": name} | known[name] for name in names]
