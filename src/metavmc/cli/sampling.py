"""`metavmc sample`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from metavmc.cli import options as o
from metavmc.cli.completion import start_option
from metavmc.cli.delivery import Delivery
from metavmc.cli.follow import Order, run_jobs
from metavmc.cli.inputs import Family, Reading, check_readable, parse_object
from metavmc.cli.options import given, listed, with_groups
from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.client import Client


@with_groups
def sample(
    files: Annotated[
        list[Path] | None, Argument(help="A problem file, or several for their average.")
    ] = None,
    *,
    betas: o.Betas = None,
    delivery: Delivery,
    family: Family,
    count: Annotated[int | None, Option(help="Average over this many problems of the ensemble.")] = None,
    state: Annotated[
        str | None,
        Option(help="Draw from a fine-tuning job's wavefunction: JOB, or JOB:K for its problem K."),
    ] = None,
    method: Annotated[
        str | None, Option(help="auto, local, parallel_tempering, neural or sequential_tempering.")
    ] = None,
    network: Annotated[
        str | None, Option(help="For neural moves: twobo, made, shared, nade and others.")
    ] = None,
    initialization: Annotated[
        str | None, start_option("A stored network, or a sampler's learned start.")
    ] = None,
    name: Annotated[str | None, Option(help="Store the trained networks under this name.")] = None,
    neural: Annotated[str | None, Option(help='Other neural settings as JSON, as in {"sweeps": 0}.')] = None,
    update: Annotated[
        Literal["heat_bath", "metropolis"] | None, Option(help="Default: the faster one.")
    ] = None,
    chains: Annotated[int | None, Option(help="Default: 16.")] = None,
    draws: Annotated[int | None, Option(help="For each chain. Default: 1000.")] = None,
    thin: Annotated[
        int | None, Option(help="Sweeps for each draw. Default: as many as mixing needs.")
    ] = None,
    burn_in: Annotated[
        int | None, Option(help="Sweeps before the draws. Default: as many as needed.")
    ] = None,
    effort: Annotated[float | None, Option(help="Scales the most work spent on mixing. Default: 1.")] = None,
    keep: Annotated[
        Literal["states", "energies", "nothing"] | None, Option(help="What samples.npz holds.")
    ] = None,
    reading: Reading,
    launch: o.Launch,
    wait: o.Wait = True,
) -> None:
    """Draw Boltzmann samples, with a verdict on them."""
    files = files or []
    if sum(map(bool, (files, family.ensemble, state))) != 1 or (count is not None and not family.ensemble):
        raise InvalidInputError(
            "name problem files, or a family as in --ensemble ferromagnet --shape 16x16, or a --state"
        )
    if not (betas or state) or ":" in "".join(betas or ()):
        raise InvalidInputError("give the inverse temperatures, as in --beta 0.5,1")
    check_readable(files)
    body = given(
        kind="sample",
        betas=listed(betas),
        method=method,
        update=update,
        chains=chains,
        draws=draws,
        thin=thin,
        burn_in=burn_in,
        effort=effort,
        keep=keep,
        **asdict(launch),
    )
    settings = given(network=network, initialization=initialization, name=name)
    if neural or settings:
        body["neural"] = parse_object(neural or "{}", "--neural") | settings
    if state:
        job_id, _, position = state.partition(":")
        body["state"] = {"job_id": job_id, "index": position or 0}
    elif family.ensemble:
        drawn = {"ensemble": family.body(reading)}
        body |= {"problem": drawn} if count is None else {"problems": [drawn | {"count": count}]}

    def add_problems(client: "Client") -> dict[str, Any]:
        problems = reading.references(client, files, told=not delivery.quiet)
        return {"problem": problems[0]} if len(problems) == 1 else given(problems=problems or None)

    run_jobs([Order(body, replace(delivery, inputs=files + family.files), add_problems)], wait)
