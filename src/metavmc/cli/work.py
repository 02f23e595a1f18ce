"""The commands that start jobs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from metavmc.cli import options as o
from metavmc.cli.follow import Delivery, run_job
from metavmc.cli.inputs import check_readable, parse_object, read_input, upload
from metavmc.cli.options import given
from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.client import Client

Ensemble = Annotated[
    str | None,
    Option(
        help="A type such as perturbed_graph, erdos_renyi or sk; or an ensemble as JSON, or in a .json file."
    ),
]
Size = Annotated[int | None, Option("--n", help="The size of the ensemble's problems.")]
Sigma = Annotated[float | None, Option(help="The noise of a perturbed ensemble.")]
Density = Annotated[float | None, Option("--p", help="The density of the ensemble's problems.")]


def solve(
    files: Annotated[list[Path], Argument(help="Problem files, or - for standard input.")],
    format: o.Format = None,
    type: o.Type = None,
    sense: o.Sense = None,
    colors: o.Colors = None,
    index: o.Index = None,
    time_limit: Annotated[float | None, Option(help="Seconds of compute for the whole job.")] = None,
    target: Annotated[float | None, Option(help="Stop at a value that is at least this good.")] = None,
    keep: Annotated[int | None, Option(help="Return this many of the best distinct solutions.")] = None,
    initialization: Annotated[str | None, Option(help="auto, random, or a stored start.")] = None,
    steps: Annotated[int | None, Option(help="Steps that adapt the network.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    refine: Annotated[bool, Option(help="Improve the network's samples by annealing.")] = True,
    bound: Annotated[bool, Option(help="Certify a bound on the optimum.")] = True,
    seed: o.Seed = None,
    device: o.Device = None,
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Solve each file's problem, and bound its optimum."""
    check_readable(files)
    delivery = Delivery(as_json, output, plot, quiet, wait, inputs=files, names=list(map(str, files)))

    def build(client: "Client") -> dict[str, Any]:
        stored = upload(client, files, format=format, type=type, sense=sense, colors=colors, index=index)
        return given(
            kind="fine_tune",
            problems=[{"id": problem.id} for problem in stored],
            time_limit=time_limit,
            target=target,
            keep=keep,
            initialization=initialization,
            steps=steps,
            samples=samples,
            optimizer=optimizer and {"type": optimizer},
            refine=refine,
            bound=bound,
            seed=seed,
            device=device,
        )

    run_job(build, delivery)


def train(
    files: Annotated[
        list[Path] | None, Argument(help="Your own problems, or the base of a perturbed ensemble.")
    ] = None,
    ensemble: Ensemble = None,
    n: Size = None,
    sigma: Sigma = None,
    p: Density = None,
    name: Annotated[str | None, Option(help="Store the start as the next version under this name.")] = None,
    algorithm: Annotated[
        Literal["maml", "fomaml", "reptile", "multitask", "pretrain"] | None, Option(help="Default: fomaml.")
    ] = None,
    conditioned: Annotated[
        bool | None,
        Option("--conditioned/--fixed", help="Learn a map from a problem to weights (default), or one set."),
    ] = None,
    initialization: Annotated[str | None, Option(help="Go on from this stored start, or random.")] = None,
    outer_steps: Annotated[int | None, Option(help="Updates of the start. Default: 100.")] = None,
    tasks: Annotated[int | None, Option(help="Problems in each outer step. Default: 16.")] = None,
    inner_steps: Annotated[int | None, Option(help="Steps that adapt to each problem. Default: 15.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    sampler_beta: Annotated[
        float | None, Option(help="Learn a neural sampler's start, for this beta.")
    ] = None,
    format: o.Format = None,
    type: o.Type = None,
    sense: o.Sense = None,
    index: o.Index = None,
    seed: o.Seed = None,
    device: o.Device = None,
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Learn a start for a family of problems."""
    files = files or []
    if not (files or ensemble):
        raise InvalidInputError("name your problem files, or a family as in --ensemble erdos_renyi --n 50")
    check_readable(files)
    family = family_of(ensemble or "problems", n=n, sigma=sigma, p=p)
    takes_base = str(family.get("type")).startswith("perturbed_")
    if files and family.get("type") != "problems" and not (takes_base and len(files) == 1):
        raise InvalidInputError(
            "with --ensemble, a file is the one base of perturbed_graph or perturbed_weights"
        )
    delivery = Delivery(as_json, output, plot, quiet, wait, inputs=[*files, Path(ensemble or "")])

    def build(client: "Client") -> dict[str, Any]:
        if stored := upload(client, files, format=format, type=type, sense=sense, index=index):
            problems = [{"id": problem.id} for problem in stored]
            family.update({"base": problems[0]} if takes_base else {"problems": problems})
        return given(
            kind="meta_train",
            ensemble=family,
            name=name,
            algorithm=algorithm,
            conditioned=conditioned,
            initialization=initialization,
            outer_steps=outer_steps,
            tasks=tasks,
            inner_steps=inner_steps,
            sampler=None if sampler_beta is None else {"beta": sampler_beta},
            samples=samples,
            optimizer=optimizer and {"type": optimizer},
            seed=seed,
            device=device,
        )

    run_job(build, delivery)


def study(
    preset: Annotated[
        str | None,
        Option(help="figure1 is Figure 1 of the Meta VMC paper; ea2d, ea3d and coloring compare samplers."),
    ] = None,
    ensemble: Ensemble = None,
    n: Size = None,
    sigma: Sigma = None,
    p: Density = None,
    starts: Annotated[
        list[str] | None,
        Option(
            "--start", help="random or a stored start; repeat it. Default: random, builtin and a new one."
        ),
    ] = None,
    count: Annotated[int | None, Option(help="Unseen problems to test on. Default: 32.")] = None,
    steps: Annotated[int | None, Option(help="The length of each curve. Default: 300.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    reference: Annotated[
        Literal["best", "sdp", "none"] | None,
        Option(help="Divide by the best value found (default), by the SDP bound, or by nothing."),
    ] = None,
    seed: o.Seed = None,
    device: o.Device = None,
    as_json: o.Json = False,
    output: o.Output = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Compare starts or samplers on an ensemble, in a table and a figure."""
    if ensemble is None and (preset is None or given(n=n, sigma=sigma, p=p)):
        raise InvalidInputError("give --preset figure1, or a family as in --ensemble erdos_renyi --n 50")
    spec = given(
        kind="study",
        preset=preset,
        ensemble=ensemble and family_of(ensemble, n=n, sigma=sigma, p=p),
        starts=starts or None,
        count=count,
        steps=steps,
        samples=samples,
        optimizer=optimizer and {"type": optimizer},
        reference=reference,
        seed=seed,
        device=device,
    )
    run_job(lambda _: spec, Delivery(as_json, output, None, quiet, wait, inputs=[Path(ensemble or "")]))


def submit(
    spec: Annotated[Path, Argument(help="A job's body as JSON, or - for standard input.")],
    as_json: o.Json = False,
    output: o.Output = None,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    wait: o.Wait = True,
) -> None:
    """Run a job of any kind from a JSON file."""
    body = parse_object(read_input(spec), spec)
    delivery = Delivery(as_json, output, plot, quiet, wait, inputs=[spec])
    run_job(lambda _: body, delivery)


def family_of(text: str, **fields: object) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        family = parse_object(text, "--ensemble")
    elif text.lower().endswith(".json"):
        family = parse_object(Path(text).read_bytes(), text)
    else:
        family = {"type": text}
    return family | given(**fields)
