"""The service's learned starts."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import safetensors.numpy

from metavmc.client.connection import Connection, read, route
from metavmc.client.problems import read_bytes
from metavmc.spec.records import Page
from metavmc.spec.results import MatchResult, Result
from metavmc.spec.starts import Initialization, InitializationRef, Weights

Ref = InitializationRef | str
"""A start, or its id, `name` (the newest version) or `name@version`."""


def _start_route(ref: Ref, *rest: str) -> str:
    return route("initializations", ref if isinstance(ref, str) else ref.id, *rest)


class Initializations:
    """`client.initializations`."""

    def __init__(self, connection: Connection, run: Callable[[dict[str, Any]], Result]) -> None:
        self._connection = connection
        self._run = run

    def list(self, *, name: str | None = None) -> Iterator[Initialization]:
        """Every start, or every version under one name, newest first."""
        return self._connection.items(Page[Initialization], route("initializations"), name=name)

    def get(self, ref: Ref) -> Initialization:
        return self._connection.get(Initialization, _start_route(ref))

    def weights(self, source: Ref | MatchResult) -> Weights:
        """The tensors of a stored start, or the RBM that a match made for its problem.

        A conditioned start holds the parameters of its map; `match` applies that map to a problem.
        """
        if isinstance(source, MatchResult):
            return safetensors.numpy.load(source.artifact("weights.safetensors"))
        return safetensors.numpy.load(self._connection.download(_start_route(source, "weights")))

    def match(
        self, problem: object, *, initialization: str = "auto", hidden: int | None = None, seed: int = 0
    ) -> MatchResult:
        """Rank the stored starts for one problem. `weights(match)` gives the best one's weights for it."""
        settings = {"initialization": initialization, "hidden": hidden or "auto", "seed": seed}
        result = self._run({"kind": "match", "problem": problem} | settings)
        assert isinstance(result, MatchResult)
        return result

    def export(self, ref: Ref) -> bytes:
        """One file with the weights and the lineage, which `import_` reads on any service."""
        return self._connection.download(_start_route(ref, "export"))

    def import_(self, file: str | os.PathLike[str] | bytes, *, name: str | None = None) -> Initialization:
        """Store an exported start as the next version under its own name, or under `name`."""
        body = file if isinstance(file, bytes) else read_bytes(file)
        path = route("initializations", "import")
        response = self._connection.send("POST", path, {"name": name}, body, repeatable=False)
        return read(Initialization, response.content)

    def delete(self, ref: Ref) -> None:
        """Delete one version. Raises ConflictError while a job uses it."""
        # By its id, since a repeated delete of a name would take the version before too.
        self._connection.delete(_start_route(self.get(ref)))
