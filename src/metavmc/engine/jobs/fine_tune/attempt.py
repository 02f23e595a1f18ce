"""What a job knows of one problem so far."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from metavmc.engine.classical.bound import Certificate
from metavmc.engine.classical.recombination import State
from metavmc.engine.classical.search import Search, SearchState
from metavmc.engine.jobs.fine_tune.batch import FAILURES, explained
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.model import SpinModel, Spins
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import MaxCut
from metavmc.spec.results import ProblemResult, Solution, Stage, StartChoice, StoppedBy, Variational
from metavmc.spec.terms import MAX_EXACT

_ROUNDED = "The coefficients add up to 2^53 or more, where whole numbers are rounded, so no proof is claimed."
_WARM_STATES = 8
_PLAIN_FIELDS = ("found_by", "stage_values", "steps", "notes", "enumerated", "proven", "certified")


class Answer(NamedTuple):
    value: float
    spins: Spins


class Attempt:
    """Containers are replaced and never changed, so that a shallow copy can be worked on apart."""

    def __init__(self, spec: FineTune, member: Member) -> None:
        self.spec, self.member = spec, member
        model = self.model = SpinModel.of(member.problem)
        self.sign = -1.0 if model.problem.maximise else 1.0
        self.keep = member.kept(spec.keep)
        self.answers: list[Answer] = []
        """The best distinct solutions, best first."""
        self.found_by: Stage | None = None
        self.stage_values: dict[Stage, float] = {}
        self.variational: Variational | None = None
        self.start: StartChoice | None = None
        self.weights: Arrays = {}
        self.steps = 0
        self.provable = model.problem.magnitude < MAX_EXACT
        self.notes: tuple[str, ...] = () if self.provable else (_ROUNDED,)
        self.error: MetaVMCError | None = None
        self.enumerated = self.proven = self.certified = False
        self.certificate: Certificate | None = None
        self.warm: list[Spins] = []
        """States that wait for the refinement."""
        self.search: Search | None = None

    def note(self, *sentences: str) -> None:
        self.notes = tuple(dict.fromkeys((*self.notes, *sentences)))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Make a failure this problem's own."""
        try:
            yield
        except FAILURES as failure:
            self.error = explained(failure)

    def _key(self, spins: Spins) -> bytes:
        """A cut and its mirror image are one solution."""
        return (spins[1:] * spins[1] if isinstance(self.model.problem, MaxCut) else spins[1:]).tobytes()

    def offer(
        self, stage: Stage, states: Iterable[Spins], *, warm: bool = False, exact: bool = False
    ) -> None:
        """Take in states, each valued by the user's own objective. `exact` ones come in their true order."""
        model, earlier = self.model, self.answers
        known = {self._key(answer.spins): answer for answer in earlier}
        offered: dict[bytes, Answer] = {}
        for state in states:
            spins = state * state[0]
            if (key := self._key(spins)) not in offered:
                offered[key] = known.get(key) or Answer(model.problem.value(model.solution(spins)), spins)
        if not offered:
            return
        ranked = sorted(offered.values(), key=self._rank)
        best = ranked[0].value
        if not earlier or self.sign * best < self.sign * earlier[0].value:
            self.found_by = stage
        self.stage_values = self.stage_values | {
            stage: min(best, self.stage_values.get(stage, best), key=lambda value: self.sign * value)
        }
        self.answers = list(offered.values()) if exact else sorted((known | offered).values(), key=self._rank)
        self.answers = self.answers[: self.keep]
        if warm and self.spec.refine:
            self.warm = self.warm + [answer.spins for answer in ranked[:_WARM_STATES]]

    def _rank(self, answer: Answer) -> float:
        return self.sign * answer.value

    def with_offer(self, stage: Stage, states: Iterable[Spins]) -> "Attempt":
        """A copy that also has these states. What the job does must not depend on when it is looked at."""
        view = copy.copy(self)
        view.offer(stage, states)
        return view

    def meets_target(self, value: float) -> bool:
        return self.spec.target is not None and self.sign * value <= self.sign * self.spec.target

    @property
    def on_target(self) -> bool:
        return bool(self.answers) and self.meets_target(self.answers[0].value)

    @property
    def optimal(self) -> bool:
        certificate, answers = self.certificate, self.answers
        bounded = bool(answers and certificate and certificate.proves_optimal(answers[0].value))
        return self.provable and (self.proven or bounded)

    @property
    def done(self) -> bool:
        """Whether no more searching is wanted. A proof of the best says nothing about the runners-up."""
        return bool(self.error) or self.on_target or self.enumerated or (self.keep == 1 and self.optimal)

    def new_search(self, backend: Backend) -> Search:
        streams = partial(stream, self.spec.seed, Purpose.REFINEMENT, self.member.number)
        return Search(Graph.of_model(self.model), streams, self.keep, backend)

    def result(self, stopped_by: StoppedBy | None = None) -> ProblemResult:
        model, certificate = self.model, self.certificate
        fields: dict[str, Any] = {}
        if certificate:
            fields = {"bound": certificate.bound, "sdp_bound": certificate.sdp_bound}
        if self.answers:
            value, spins = self.answers[0]
            fields |= {"value": value, "solution": model.solution(spins), "optimal": self.optimal}
            if self.spec.bound and self.optimal:
                fields |= {"bound": value, "gap": 0.0}
            elif certificate:
                fields["gap"] = certificate.gap(value)
        if self.spec.keep > 1:
            fields["solutions"] = [
                Solution(value=value, solution=model.solution(spins)) for value, spins in self.answers
            ]
        return self.member.result(
            found_by=self.found_by,
            stage_values=self.stage_values,
            variational=self.variational,
            start=self.start,
            steps=self.steps,
            sweeps=self.search.standing.sweeps if self.search else 0,
            stopped_by=stopped_by,
            notes=[*self.notes, *(certificate.notes if certificate else ())],
            error=str(self.error) if self.error else None,
            **fields,
        )

    def snapshot(self) -> Checkpoint:
        state = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        state["error"] = self.error and str(self.error)
        state["values"] = [answer.value for answer in self.answers]
        state["variational"] = self.variational and self.variational.model_dump()
        state["start"] = self.start and self.start.model_dump()
        state["certificate"] = self.certificate and asdict(self.certificate)
        lists = {"answers": [answer.spins for answer in self.answers], "waiting": self.warm}
        if self.search:
            standing = self.search.standing
            state["standing"] = asdict(replace(standing, elite=[], warm=[]))
            for name, states in (("elite", standing.elite), ("warm", standing.warm)):
                state["standing"][name] = [member.energy for member in states]
                lists[name] = [member.spins for member in states]
        arrays = {name: np.stack(states) for name, states in lists.items() if states}
        return Checkpoint(state, arrays | nested("weights", self.weights))

    def restore(self, saved: Checkpoint, backend: Backend) -> None:
        state, arrays = saved.state, saved.arrays
        for name in _PLAIN_FIELDS:
            setattr(self, name, state[name])
        self.error = MetaVMCError(state["error"]) if state["error"] else None
        self.answers = list(map(Answer, state["values"], arrays.get("answers", ())))
        self.variational = state["variational"] and Variational(**state["variational"])
        self.start = state["start"] and StartChoice(**state["start"])
        self.certificate = state["certificate"] and Certificate(**state["certificate"])
        self.warm, self.weights = list(arrays.get("waiting", ())), within("weights", arrays)
        if standing := state.get("standing"):
            lists = {
                name: list(map(State, standing[name], arrays.get(name, ()))) for name in ("elite", "warm")
            }
            self.search = self.new_search(backend)
            self.search.standing = SearchState(**standing | lists)
