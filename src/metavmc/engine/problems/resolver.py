"""From the ways in which a spec names problems to the problems themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from numpy.random import Generator

from metavmc.engine.problems import colorings, generators, magnets
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.memory_limit import require_fit, usable_host_bytes
from metavmc.spec.ensembles import (
    Draw,
    Ensemble,
    Generated,
    OwnProblems,
    PerturbedGraph,
    PerturbedWeights,
    ProblemRef,
    count_of,
)
from metavmc.spec.fit import BYTES_PER_TERM
from metavmc.spec.problems import Problem, Source

Distribution = Callable[[Generator], Problem]
"""Draws one problem of an ensemble."""

_GENERATORS: dict[str, Callable[..., Problem]] = {
    "erdos_renyi": generators.erdos_renyi,
    "random_regular": generators.random_regular,
    "sk": generators.sherrington_kirkpatrick,
    "random_qubo": generators.random_qubo,
    "edwards_anderson": generators.edwards_anderson,
    "ferromagnet": generators.ferromagnet,
    "curie_weiss": generators.curie_weiss,
    "random_coloring": colorings.random_coloring,
    "planted_coloring": colorings.planted_coloring,
    "transverse_ising": magnets.transverse_ising,
    "heisenberg": magnets.xxz,
    "xxz": magnets.xxz,
    "j1_j2": magnets.j1_j2,
    "quantum_sk": magnets.quantum_sk,
    "perturbed_graph": generators.perturbed_graph,
    "perturbed_weights": generators.perturbed_weights,
}


@dataclass(frozen=True)
class Entry:
    """One problem of a list. It is loaded or drawn on demand, so that a long list takes no memory."""

    load: Callable[[], Problem]
    id: str | None = None
    source: Source | None = None


class Resolver:
    def __init__(self, load_problem: Callable[[str], Problem]) -> None:
        self._load_problem = lru_cache(maxsize=32)(load_problem)

    def entries(self, named: Sequence[Problem | ProblemRef | Draw], seed: int = 0) -> list[Entry]:
        """The problems of a list, in order. `seed` decides the draws that have none of their own."""
        entries = []
        for position, item in enumerate(named):
            if isinstance(item, ProblemRef):
                source = None if item.source == "auto" else item.source
                entries.append(Entry(partial(self._stored, item.id, source), item.id, source))
            elif isinstance(item, Draw):
                draw = partial(_draw, self.sampler(item.ensemble), item.seed, seed, position)
                entries += [Entry(partial(draw, index)) for index in range(count_of(item))]
            else:
                entries.append(Entry(item.model_copy))
        return entries

    def _stored(self, problem_id: str, source: Source | None) -> Problem:
        return self._load_problem(problem_id).model_copy(update={"source": source})

    def one(self, named: Problem | ProblemRef | Draw, seed: int = 0) -> Problem:
        return self.entries([named], seed)[0].load()

    def sampler(self, ensemble: Ensemble) -> Distribution:
        """Draws inside an ensemble never use the job's seed, so it means the same in every job."""
        if isinstance(ensemble, OwnProblems):
            return choice_of(self.entries(ensemble.problems))
        if isinstance(ensemble, Generated):
            require_fit(int(BYTES_PER_TERM * ensemble.terms()), usable_host_bytes(), "use smaller problems")
        arguments: list[Any] = [ensemble]
        if isinstance(ensemble, PerturbedGraph | PerturbedWeights):
            arguments.append(self.one(ensemble.origin))
        return partial(_GENERATORS[ensemble.type], *arguments)


def choice_of(entries: Sequence[Entry]) -> Distribution:
    return lambda rng: entries[int(rng.integers(len(entries)))].load()


def _draw(sampler: Distribution, own_seed: int | None, job_seed: int, position: int, index: int) -> Problem:
    if own_seed is None:
        return sampler(stream(job_seed, Purpose.UNSEEDED_DRAW, position, index))
    return sampler(stream(own_seed, Purpose.SEEDED_DRAW, index))
