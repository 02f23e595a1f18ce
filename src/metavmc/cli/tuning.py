"""`metavmc solve` and `metavmc train`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from metavmc.cli import options as o
from metavmc.cli.completion import start_option
from metavmc.cli.delivery import Delivery
from metavmc.cli.follow import Order, run_jobs
from metavmc.cli.inputs import Family, Reading, check_readable
from metavmc.cli.options import given, with_groups
from metavmc.cli.solutions import fixed_values, initial_solutions, without_gone_names
from metavmc.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from metavmc.client import Client


@with_groups
def solve(
    files: Annotated[list[Path] | None, Argument(help="Problem files, or - for standard input.")] = None,
    *,
    time_limit: Annotated[float | None, Option(help="Seconds of compute for the whole job.")] = None,
    target: Annotated[
        str | None,
        Option(metavar="FLOAT[,...]", help="Stop at a value at least this good; or one for each problem."),
    ] = None,
    keep: Annotated[int | None, Option(help="Return this many of the best distinct solutions.")] = None,
    delivery: Delivery,
    reading: Reading,
    family: Family,
    count: Annotated[int | None, Option(help="Average over this many problems of the ensemble.")] = None,
    initialization: Annotated[str | None, start_option("auto, random, or a stored start.")] = None,
    update: Annotated[
        bool, Option("--update", help="Add the answers to that start, which is made if need be.")
    ] = False,
    initial: Annotated[
        list[str] | None,
        Option(
            "--initial-solutions",
            metavar="FILE|JOB[:INDEX]",
            help="Begin from a solutions.csv, or from a job's answer.",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        Option(metavar="LABEL=VALUE|FILE", help="Hold a variable at a value. Repeat it for more."),
    ] = None,
    steps: Annotated[int | None, Option(help="Steps that adapt the network.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    refine: Annotated[bool, Option(help="Improve the network's samples by annealing.")] = True,
    bound: Annotated[bool, Option(help="Certify a bound on the optimum.")] = True,
    launch: o.Launch,
    wait: o.Wait = True,
) -> None:
    """Find the best answers to problems, and bound the optimum."""
    files = files or []
    if bool(files) == bool(family.ensemble) or (files and count is not None):
        raise InvalidInputError("name problem files, or else a family as in --ensemble sk --n 100 --count 32")
    if update and (initialization in (None, "auto", "random")):
        raise InvalidInputError("--update needs the name of a start in --initialization")
    check_readable(files)
    targets, answers = target and target.split(","), initial_solutions(initial or ())
    spec = given(
        kind="fine_tune",
        problems=family.ensemble and [given(ensemble=family.body(reading), count=count)],
        time_limit=time_limit,
        target=targets if targets and targets[1:] else target,
        fixed=fixed_values(fix or ()) or None,
        initial_solutions=answers or None,
        update=update or None,
        keep=keep,
        initialization=initialization,
        steps=steps,
        samples=samples,
        optimizer=optimizer and {"type": optimizer},
        refine=refine,
        bound=bound,
        **asdict(launch),
    )

    def add_problems(client: "Client") -> dict[str, Any]:
        problems = reading.references(client, files)
        more = given(
            problems=problems or None, initial_solutions=without_gone_names(answers, client, problems) or None
        )
        if update and initialization:
            try:
                client.initializations.get(initialization)
            except NotFoundError:
                more |= {"initialization": "auto", "update": initialization}
        return more

    delivery = replace(delivery, inputs=files + family.files, names=list(map(str, files)))
    run_jobs([Order(spec, delivery, add_problems)], wait)


@with_groups
def train(
    files: Annotated[
        list[Path] | None, Argument(help="Your own problems, or the base of a perturbed ensemble.")
    ] = None,
    *,
    name: Annotated[str | None, Option(help="Store the start as the next version under this name.")] = None,
    family: Family,
    delivery: Delivery,
    algorithm: Annotated[
        Literal["maml", "fomaml", "reptile", "multitask", "pretrain"] | None, Option(help="Default: fomaml.")
    ] = None,
    conditioned: Annotated[
        bool | None,
        Option("--conditioned/--fixed", help="Learn a map from a problem to weights (default), or one set."),
    ] = None,
    initialization: Annotated[str | None, start_option("Go on from this stored start, or random.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds of compute to train for.")] = None,
    outer_steps: Annotated[
        int | None, Option(help="Updates of the start. Default: 100, or as many as fit.")
    ] = None,
    search: Annotated[
        bool | None, Option("--search/--no-search", help="Also train the search (default).")
    ] = None,
    tasks: Annotated[int | None, Option(help="Problems in each outer step. Default: 16.")] = None,
    inner_steps: Annotated[int | None, Option(help="Steps that adapt to each problem. Default: 15.")] = None,
    samples: o.Samples = None,
    optimizer: o.Optimizer = None,
    sampler_beta: Annotated[
        float | None, Option(help="Learn a neural sampler's start, for this beta.")
    ] = None,
    reading: Reading,
    launch: o.Launch,
    wait: o.Wait = True,
) -> None:
    """Learn a start for a family of problems."""
    files = files or []
    if not (files or family.ensemble):
        raise InvalidInputError("name your problem files, or a family as in --ensemble erdos_renyi --n 50")
    check_readable(files)
    ensemble = family.body(None if files else reading) or {"type": "problems"}
    takes_base = str(ensemble.get("type")).startswith("perturbed_")
    if files and ensemble.get("type") != "problems" and not (takes_base and len(files) == 1):
        raise InvalidInputError(
            "with --ensemble, a file is the one base of perturbed_graph or perturbed_weights"
        )
    spec = given(
        kind="meta_train",
        ensemble=ensemble,
        name=name,
        algorithm=algorithm,
        conditioned=conditioned,
        initialization=initialization,
        time_limit=time_limit,
        outer_steps=outer_steps,
        search=search,
        tasks=tasks,
        inner_steps=inner_steps,
        sampler=None if sampler_beta is None else {"beta": sampler_beta},
        samples=samples,
        optimizer=optimizer and {"type": optimizer},
        **asdict(launch),
    )

    def add_problems(client: "Client") -> dict[str, Any]:
        if not (problems := reading.references(client, files, told=not delivery.quiet)):
            return {}
        return {"ensemble": ensemble | ({"base": problems[0]} if takes_base else {"problems": problems})}

    run_jobs([Order(spec, replace(delivery, inputs=files + family.files), add_problems)], wait)
