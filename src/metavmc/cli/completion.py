"""What the shell offers at a Tab. Only a service that already runs is asked, and only briefly."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, get_args

from typer import Option

from metavmc.errors import MetaVMCError

if TYPE_CHECKING:
    from metavmc.client import Client

Offer = tuple[str, str]
"""A word, and what it stands for."""

_MOST_OFFERS = 50


def _from_service(ask: Callable[["Client"], Iterable[Offer]]) -> list[Offer]:
    from metavmc.cli.local import standing_url
    from metavmc.client import Client

    try:
        if url := standing_url():
            with Client(url, timeout=2, patience=0) as client:
                return list(dict(islice(ask(client), _MOST_OFFERS)).items())
    except (MetaVMCError, OSError):
        pass
    return []


def jobs() -> list[Offer]:
    return _from_service(lambda client: ((job.id, f"{job.kind}, {job.status}") for job in client.jobs()))


def problems() -> list[Offer]:
    return _from_service(lambda client: ((p.id, f"{p.type}, n = {p.n}") for p in client.problems.list()))


def starts() -> list[Offer]:
    return _from_service(lambda client: ((s.name, s.algorithm) for s in client.initializations.list()))


def start_option(help: str, *names: str) -> Any:
    return Option(*names, help=help, autocompletion=starts)


def ensembles() -> list[str]:
    from metavmc.spec.ensembles import Ensemble

    return [kind.model_fields["type"].default for kind in get_args(get_args(Ensemble)[0])]


def examples() -> list[Offer]:
    from metavmc.spec.examples import EXAMPLES

    return [(name, example.summary) for name, example in EXAMPLES.items()]
