"""A Max-Cut, QUBO or Ising problem of a job, and the state of the work on it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from metavmc.engine.classical.bound import Certificate
from metavmc.engine.classical.search import Search, SearchState
from metavmc.engine.jobs.fine_tune.batch import explained
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.model import SpinModel, Spins
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.errors import Failure
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import MaxCut
from metavmc.spec.results import ProblemResult, Solution, Stage, StartChoice, Variational
from metavmc.spec.solutions import LinedUp
from metavmc.spec.terms import MAX_EXACT

_ROUNDED = "The coefficients add up to 2^53 or more, where whole numbers are rounded, so no proof is claimed."
_WARM_STATES = 8


class Answer(NamedTuple):
    value: float
    spins: Spins


class NetworkRun(NamedTuple):
    """What the variational stage did."""

    start: StartChoice | None = None
    steps: int = 0
    variational: Variational | None = None
    weights: Arrays | None = None


@dataclass(frozen=True)
class SpinState:
    """A stage is given one, and gives back the next."""

    answers: list[Answer] = field(default_factory=list)
    """The best distinct solutions, best first."""
    found_by: Stage | None = None
    stage_values: dict[Stage, float] = field(default_factory=dict)
    network: NetworkRun = field(default_factory=NetworkRun)
    search: SearchState | None = None
    search_start: StartChoice | None = None
    warm: list[Spins] = field(default_factory=list)
    """States that wait for the search."""
    interrupted: list[Spins] = field(default_factory=list)
    """What a round found before it was cut short. A cancelled job shows it; a resumed one runs it again."""
    certificate: Certificate | None = None
    has_tried_sdp: bool = False
    has_runners_up: bool = False
    is_enumerated: bool = False
    is_proven: bool = False
    notes: tuple[str, ...] = ()
    failure: Failure | None = None

    def noting(self, *sentences: str) -> "SpinState":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *sentences)))) if sentences else self

    def failing(self, failure: BaseException) -> "SpinState":
        return replace(self, failure=Failure.of(explained(failure)))


class SpinProblem:
    """A problem with what the request asks of it. Nothing here changes during the job."""

    def __init__(self, spec: FineTune, member: Member, backend: Backend) -> None:
        self.spec, self.member, self._backend = spec, member, backend
        self.model = SpinModel.of(member.problem)
        self.sign = -1.0 if member.problem.maximise else 1.0
        self.keep, self.target = member.kept(spec.keep), spec.target_of(member.number)
        self.provable = (
            max(member.problem.magnitude, member.given.magnitude if member.fixed else 0) < MAX_EXACT
        )

    @cached_property
    def search(self) -> Search:
        streams = partial(stream, self.spec.seed, Purpose.REFINEMENT, self.member.number)
        return Search(Graph.of_model(self.model), streams, self.keep, self._backend)

    def first_state(self) -> SpinState:
        given, notes = self.member.initial_solutions(self.spec)
        state = SpinState(notes=(*[_ROUNDED] * (not self.provable), *notes))
        return self.offer(state, "initial", map(self._completed, given), warm=True)

    def _completed(self, given: LinedUp) -> Spins:
        """Each variable that is left out takes the value that suits its given neighbours."""
        spins = np.zeros(self.model.n + 1, np.int8)
        spins[np.append(0, given.variables + 1)] = self.model.spins(given.values)
        if not spins.all():
            spins = np.where(spins, spins, np.where(self.model.symmetric @ spins > 0, -1, 1)).astype(np.int8)
        return spins

    def _key(self, spins: Spins) -> bytes:
        """A cut and its mirror image are one solution."""
        return (spins[1:] * spins[1] if isinstance(self.model.problem, MaxCut) else spins[1:]).tobytes()

    def _solution(self, spins: Spins) -> Spins:
        return self.member.decoded(self.model.solution(spins))

    def _loss(self, answer: Answer) -> float:
        return self.sign * answer.value

    def offer(
        self, state: SpinState, stage: Stage, found: Iterable[Spins], *, warm: bool = False
    ) -> SpinState:
        """The state with these solutions too, each valued by the user's own objective."""
        model, known = self.model, {self._key(answer.spins): answer for answer in state.answers}
        offered: dict[bytes, Answer] = {}
        for spins in (each * each[0] for each in found):
            if (key := self._key(spins)) not in offered:
                offered[key] = known.get(key) or Answer(self.member.value(model.solution(spins)), spins)
        if not offered:
            return state
        ranked = sorted(offered.values(), key=self._loss)
        is_better = not state.answers or self._loss(ranked[0]) < self._loss(state.answers[0])
        best = self.sign * min(
            self._loss(ranked[0]), self.sign * state.stage_values.get(stage, ranked[0].value)
        )
        # Enumeration gives the true order, also where values are equal after rounding.
        answers = (
            [*offered.values()] if stage == "exact" else sorted((known | offered).values(), key=self._loss)
        )
        return replace(
            state,
            answers=answers[: self.keep],
            found_by=stage if is_better else state.found_by,
            stage_values=state.stage_values | {stage: best},
            warm=state.warm + [answer.spins for answer in ranked[: _WARM_STATES * warm * self.spec.refine]],
        )

    def meets_target(self, value: float) -> bool:
        return self.target is not None and self.sign * value <= self.sign * self.target

    def on_target(self, state: SpinState) -> bool:
        return bool(state.answers) and self.meets_target(state.answers[0].value)

    def is_optimal(self, state: SpinState) -> bool:
        certificate, answers = state.certificate, state.answers
        is_bounded = bool(answers and certificate and certificate.proves_optimal(answers[0].value))
        return self.provable and (state.is_proven or is_bounded)

    def is_done(self, state: SpinState) -> bool:
        """Whether no more searching is wanted. A proof of the best says nothing about the runners-up."""
        is_settled = state.is_enumerated or (self.keep == 1 and self.is_optimal(state))
        return bool(state.failure) or self.on_target(state) or is_settled

    def result(self, state: SpinState, **fields: Any) -> ProblemResult:
        certificate, network, learned = state.certificate, state.network, state.search_start
        if certificate:
            fields |= {"bound": certificate.bound, "sdp_bound": certificate.sdp_bound}
        if state.answers:
            value, spins = state.answers[0]
            fields |= {"value": value, "solution": self._solution(spins), "optimal": self.is_optimal(state)}
            if self.spec.bound and fields["optimal"]:
                fields |= {"bound": value, "gap": 0.0}
            elif certificate:
                fields["gap"] = certificate.gap(value)
        if self.spec.keep > 1:
            fields["solutions"] = [
                Solution(value=value, solution=self._solution(spins)) for value, spins in state.answers
            ]
        return self.member.result(
            found_by=state.found_by,
            stage_values=state.stage_values,
            variational=network.variational,
            start=network.start or (learned if learned and learned.initialization else None),
            search=learned,
            steps=network.steps,
            sweeps=state.search.sweeps if state.search else 0,
            notes=[*state.notes, *(certificate.notes if certificate else ())],
            error=state.failure and state.failure.message,
            **fields,
        )


States = Mapping[SpinProblem, SpinState]
Updates = Iterator[dict[SpinProblem, SpinState]]
"""A stage: it yields the states that it has changed, and finds them in its `States` when it goes on."""


def mean_best(states: States) -> float | None:
    values = [state.answers[0].value for state in states.values() if state.answers]
    return math.fsum(values) / len(values) if values else None
