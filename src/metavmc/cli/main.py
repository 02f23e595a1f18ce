"""The `metavmc` command. Commands import the client when they run, so that `--help` is instant."""

import atexit
import gc
import sys
from collections import Counter
from types import ModuleType
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from metavmc import spec
from metavmc.cli import (
    admin,
    initializations,
    jobs,
    problems,
    requests,
    sampling,
    service,
    studies,
    tuning,
    workers,
)
from metavmc.cli.delivery import DoubtfulResultError
from metavmc.cli.terminal import tell
from metavmc.errors import InvalidInputError, JobError, MetaVMCError, UnauthorizedError, UnavailableError

FAILED, BAD_INPUT, NO_SERVICE, DOUBTFUL = 1, 2, 3, 4


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left alone, `--n 20 --n 40` would silently run only the last."""
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            repeatable = parameter.multiple or getattr(parameter, "is_flag", False)
            if count > 1 and not (repeatable or ctx.resilient_parsing):
                raise InvalidInputError(f"{parameter.opts[0]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


app = typer.Typer(
    name="metavmc",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Commands use the service at METAVMC_URL. Without it they use the local service, "
    "and start one for as long as they need it if none runs.",
)
for _command in (
    tuning.solve,
    tuning.train,
    sampling.sample,
    studies.study,
    requests.submit,
    requests.example,
    service.serve,
    service.worker,
    workers.workers,
    admin.backup,
    admin.restore,
    admin.prune,
):
    app.command(cls=_Command)(_command)
app.add_typer(jobs.app, name="jobs")
app.add_typer(problems.app, name="problems")
app.add_typer(initializations.app, name="initializations")
app.add_typer(admin.tokens, name="tokens")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Solve and sample spin problems: Max-Cut, QUBO, spin glasses, colourings and quantum magnets."""
    if version:
        from importlib import metadata

        print("metavmc", metadata.version("metavmc"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _exit_code(error: MetaVMCError) -> int:
    if isinstance(error, DoubtfulResultError):
        return DOUBTFUL
    if isinstance(error, UnavailableError | UnauthorizedError):
        return NO_SERVICE
    return FAILED if isinstance(error, JobError) or error.status >= 500 else BAD_INPUT


def run(arguments: list[str]) -> int:
    """Run one command and give its exit code. A user's mistake is one line on stderr."""
    try:
        return int(app(arguments, prog_name="metavmc", standalone_mode=False) or 0)
    except typer.TyperException as error:
        message, code = " ".join(error.format_message().split()), BAD_INPUT
        if context := getattr(error, "ctx", None):
            message += f" (see {context.command_path} --help)"
    except MetaVMCError as error:
        message, code = str(error), _exit_code(error)
    except OSError as error:
        message, code = f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT
    tell(f"error: {message}")
    return code


def _prepare_short_run() -> None:
    """Most of a command's own time goes into imports."""
    spec.BUILD_ON_USE = True
    sys.modules.setdefault("httpx._main", cast(ModuleType, None))  # Its own command, which it can do without.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Spares the last collections.


def main() -> None:
    if sys.argv[1:2] not in (["serve"], ["worker"]):
        _prepare_short_run()
    sys.exit(run(sys.argv[1:]))
