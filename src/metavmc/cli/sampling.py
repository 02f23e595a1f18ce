"""`metavmc sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from metavmc.cli import options as o
from metavmc.cli import work
from metavmc.cli.follow import Delivery, run_job
from metavmc.cli.inputs import check_readable, parse_object, upload
from metavmc.cli.options import given
from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.client import Client


def sample(
    files: Annotated[
        list[Path] | None, Argument(help="A problem file, or several for their average.")
    ] = None,
    betas: Annotated[
        list[str] | None, Option("--beta", "--betas", help="Inverse temperatures, as in 0.5,1; or repeat it.")
    ] = None,
    ensemble: work.Ensemble = None,
    n: work.Size = None,
    shape: Annotated[str | None, Option(help="A lattice's sides, as in 16x16.")] = None,
    p: work.Density = None,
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
        str | None, Option(help="A stored network, or a sampler's learned start.")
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
    format: o.Format = None,
    type: o.Type = None,
    sense: o.Sense = None,
    colors: o.Colors = None,
    index: o.Index = None,
    seed: o.Seed = None,
    device: o.Device = None,
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Draw from Boltzmann distributions, and judge whether the draws can be trusted."""
    files = files or []
    if sum(map(bool, (files, ensemble, state))) != 1 or (
        given(n=n, shape=shape, p=p, count=count) and not ensemble
    ):
        raise InvalidInputError(
            "name problem files, or a family as in --ensemble ferromagnet --shape 16x16, or a --state"
        )
    if not (betas or state):
        raise InvalidInputError("give the inverse temperatures, as in --beta 0.5,1")
    if output and not output.is_dir() and output.suffix.lower() in (".csv", ".png", ".safetensors"):
        raise InvalidInputError(
            "--output must end in .npz for the draws or .json for the result, or be a folder"
        )
    check_readable(files)
    body = given(
        kind="sample",
        betas=betas and [beta for text in betas for beta in text.replace(",", " ").split()],
        method=method,
        update=update,
        chains=chains,
        draws=draws,
        thin=thin,
        burn_in=burn_in,
        effort=effort,
        keep=keep,
        seed=seed,
        device=device,
    )
    settings = given(network=network, initialization=initialization, name=name)
    if neural or settings:
        body["neural"] = parse_object(neural or "{}", "--neural") | settings
    if state:
        job_id, _, position = state.partition(":")
        body["state"] = {"job_id": job_id, "index": position or 0}
    elif ensemble:
        sides = shape and shape.lower().replace(",", "x").split("x")
        drawn = {"ensemble": work.family_of(ensemble, n=n, shape=sides, p=p, colors=colors)}
        body |= {"problem": drawn} if count is None else {"problems": [drawn | {"count": count}]}

    def build(client: "Client") -> dict[str, Any]:
        stored = upload(client, files, format=format, type=type, sense=sense, colors=colors, index=index)
        problems = [{"id": problem.id} for problem in stored]
        return body | ({"problem": problems[0]} if len(problems) == 1 else given(problems=problems or None))

    run_job(build, Delivery(as_json, output, plot, quiet, wait, inputs=[*files, Path(ensemble or "")]))
