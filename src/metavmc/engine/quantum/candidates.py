"""The networks that compete for one problem's ground state: in every sector, from several starts."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum import stopping
from metavmc.engine.quantum.guesses import annealed_vectors, phases_of, tree_phases
from metavmc.engine.quantum.landscape import Landscape
from metavmc.engine.quantum.product_states import ProductStates
from metavmc.engine.quantum.scale import v_score
from metavmc.engine.quantum.starts import QuantumStart, untrained
from metavmc.engine.quantum.states import TunedStart
from metavmc.engine.quantum.stopping import FIRST_CUT, Progress, Trend, next_milestone
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.quantum.verdict import ACCURACY
from metavmc.engine.quantum.warm_up import WarmUp, last_layer_first, with_warm_up
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import Problem
from metavmc.spec.quantum import QuantumSettings

_SIGN_GUESSES = (
    "strongest bonds",
    "none",
    "planar order",
    "strongest bonds",
    "planar order",
    "order",
    "random bonds",
)
"""For each restart. The last serves all later ones."""
_SYMMETRIC_GUESSES = 3
"""Later ones go without symmetry, since the ground state may have a momentum."""
_FIRST_LOOK = 1.6
"""One draw gives only a rough variance. Within this factor of the tolerance, a measurement decides."""
_MOST_RIVALS = 4
_MOST_SECTORS = 3
"""Those that a stronger network takes over from the RBMs."""

Slot = tuple[int, int]
"""The index of a pool's problem, and a candidate's number in it."""


@dataclass
class Candidate:
    task: QuantumTask
    start: QuantumStart
    warm_up: WarmUp | None = None
    first_step: int = 0
    history: Reals = field(default_factory=lambda: np.empty((2, 0)))
    """The mean and the variance of the energy at each step. Those before `first_step` are an RBM's."""
    trend: Trend = field(default_factory=Trend)

    @property
    def warm_up_steps(self) -> int:
        return self.warm_up.steps if self.warm_up else 0

    def must_warm_up(self, step: int) -> bool:
        return bool(self.warm_up and not self.warm_up.may_suffice and step <= self.warm_up.steps)

    def task_at(self, step: int) -> QuantumTask:
        return self.warm_up.task if self.warm_up and step < self.warm_up.steps else self.task

    def recent_history(self) -> Reals:
        """Since the network took its present form."""
        is_warm = self.history.shape[1] > self.warm_up_steps
        return self.history[:, max(self.first_step, is_warm * self.warm_up_steps) :]

    def reaches(self, target: float | None) -> bool:
        model, trend = self.task.model, self.trend
        return target is not None and model.offset + model.unit * (trend.energy + 2 * trend.error) <= target


class Escalation(NamedTuple):
    """A move from RBMs to a stronger network."""

    step: int
    network: str
    parents: list[int]
    """The RBMs whose sectors and guesses it takes over."""


def hamiltonian_for(problem: Problem, settings: QuantumSettings) -> Hamiltonian:
    return Hamiltonian.of(problem, along_z=settings.basis == "z" or settings.magnetization != "auto")


class CandidatePool:
    def __init__(
        self, model: Hamiltonian, settings: QuantumSettings, streams: Callable[..., Generator]
    ) -> None:
        self.model, self.settings, self._streams = model, settings, streams
        self.signed, self.candidates = not model.operators.is_sign_free, list[Candidate]()
        if self.signed and settings.wavefunction == "real":
            raise InvalidInputError(
                "quantum.wavefunction: no local rotation removed the signs, which a real network cannot hold"
            )
        self.sectors = model.sectors
        if (held := settings.magnetization) != "auto":
            if model.conserved != "magnetization" and not model.operators.diagonal.all():
                raise InvalidInputError(
                    "quantum.magnetization: the Hamiltonian does not conserve the sum of Z"
                )
            self.sectors = [held]
        self.landscape = Landscape(model, ProductStates.of(model, partial(streams, 0)), settings.symmetry)
        self.escalation: Escalation | None = None
        self._first_network = "rbm"
        self._hidden: int | None = None
        """Of the stronger network, if the user has chosen it."""

    @property
    def restarts(self) -> int:
        if self.escalation:
            return 1
        if self.settings.restarts != "auto":
            return self.settings.restarts
        if self._first_network != "rbm":
            return 1
        if self.signed:
            return 8
        return 1 + min(self.landscape.low_valleys, 3 if len(self.sectors) <= 2 else 1)

    @property
    def untried(self) -> tuple[tuple[float, float], ...]:
        """The valleys without a network. Each restart but the first has begun in one."""
        return self.landscape.valleys_after(max(1, self.restarts - 1))

    def add_candidates(self, start: QuantumStart, hidden: int | None, steps: int | None = None) -> None:
        """One for each sector and restart. `steps` is the number that the user has fixed."""
        if (named := self.settings.network) not in ("auto", start.network.name):
            # RBMs are cheap, so they find the sector and the signs for an untrained network.
            finds_sector_first = steps is None and named != "rbm" and (self.signed or len(self.sectors) > 1)
            start, hidden, self._hidden = (
                (untrained("rbm"), None, hidden) if finds_sector_first else (untrained(named), hidden, None)
            )
        self._first_network = start.network.name
        # The untrained map knows only Ising couplings. With exchange, it orders the spins far too strongly.
        by_exchange = start.is_untrained and not self.signed and self.model.conserved is not None
        start, restarts = untrained("rbm") if by_exchange else start, self.restarts
        for sector, restart in product(self.sectors, range(restarts)):
            symmetric = self.settings.symmetry and (restart < _SYMMETRIC_GUESSES or not self.signed)
            task = start.task(self.model, hidden, self._streams(1 + len(self.candidates)), symmetric)
            task = replace(
                task.with_form(sector=sector),
                blurs=self.landscape.has_rare_states,
                flip_energy=self.landscape.flip_energy,
            )
            if self.settings.wavefunction == "complex":
                task = task.with_form(parts=2)
            self.candidates += self._variants(self._with_guess(task, restart), start)
        # No network is given up while it warms up, so of many sectors only a clear favourite does.
        favourites = len(self.sectors) if len(self.sectors) <= 2 else int(self.model.is_flip_symmetric)
        for candidate in self.candidates[::restarts][: favourites * by_exchange]:
            task, warm_up = with_warm_up(candidate.task, hidden)
            if warm_up and (steps is None or steps >= 2 * warm_up.steps):
                candidate.task, candidate.warm_up = task, warm_up

    def _variants(self, task: QuantumTask, start: QuantumStart) -> list[Candidate]:
        """Each has a copy of the random stream, since their weights are drawn in no fixed order."""
        if task.network.wants_phases and self.settings.wavefunction == "auto":
            task = task.with_form(parts=2)
        networks = [task.network]
        if self.signed and task.network.depends_on_guess and self.settings.restarts == "auto":
            guesses = tree_phases(self.model), phases_of(self._planar_vectors[0]), None
            others = [
                each for each in guesses if not np.array_equal(np.array(each), np.array(task.network.phases))
            ]
            networks += [replace(task.network, phases=each, pattern=None) for each in others]
        forms = [form for network in networks for form in network.variants()] or networks
        tasks = [replace(task, network=form, rng=deepcopy(task.rng)) for form in forms]
        return [Candidate(own, start, last_layer_first(own) if start.is_whole else None) for own in tasks]

    def successors(self, parents: list[int], network: str) -> list[Candidate]:
        """Untrained networks in the sectors of these candidates, and with their guesses."""
        start, successors = untrained(network), []
        for number in parents:
            old, rng = self.candidates[number].task, self._streams(1 + number, 1)
            task = start.task(self.model, self._hidden, rng, self.settings.symmetry)
            kept = {name: getattr(old.network, name) for name in ("sector", "parts", "phases", "pattern")}
            successors += self._variants(
                replace(task.with_form(**kept), blurs=old.blurs, flip_energy=old.flip_energy), start
            )
        return successors

    def escalate(self, escalation: Escalation) -> list[int]:
        """Give the numbers of the new candidates."""
        first, self.escalation = len(self.candidates), escalation
        for successor in self.successors(escalation.parents, escalation.network):
            history = self.candidates[escalation.parents[0]].history
            self.candidates.append(replace(successor, first_step=escalation.step, history=history))
        return list(range(first, len(self.candidates)))

    @property
    def first_step(self) -> int:
        """Of the running networks. Their milestones count from here."""
        return self.escalation.step if self.escalation else 0

    def is_at_milestone(self, step: int) -> bool:
        return step == self.first_step or next_milestone(step - self.first_step - 1) == step - self.first_step

    @property
    def may_need_no_steps(self) -> bool:
        return self.candidates[0].start.is_whole

    def leader(self, running: list[int]) -> Candidate:
        return self.candidates[self.ranked(running)[0]]

    def leading_v_score(self, running: list[int]) -> float:
        trend = self.leader(running).trend
        return (
            v_score(self.model.n, trend.variance, self.landscape.scale(trend.energy))
            if trend.energy < np.inf
            else np.inf
        )

    def sector_leaders(self, running: list[int]) -> list[int]:
        """The lowest network, then that of each other sector that may lie below it."""
        energy, leaders = self.leader(running).trend.energy, dict[int | None, int]()
        for number in self.ranked(running):
            if not leaders or self.candidates[number].trend.may_lie_below(energy, self.landscape.flip_energy):
                leaders.setdefault(self.candidates[number].task.sector, number)
        return list(leaders.values())[:_MOST_SECTORS]

    def go_on_from(self, start: TunedStart) -> None:
        """The tuned network takes over its sector. The others stay, as the Hamiltonian may have changed."""
        task = start.fitted(self.candidates[0].task)
        if self.settings.magnetization != "auto":
            task = task.with_form(sector=self.sectors[0])
        others = [
            candidate
            for candidate in self.candidates
            if candidate.task.sector != task.sector
            or (candidate.task.network.pattern is not None and not self.signed)
        ]
        self.candidates = [Candidate(task, start), *others]

    @cached_property
    def _vectors(self) -> Reals:
        return annealed_vectors(self.model, self._streams(0))

    @cached_property
    def _planar_vectors(self) -> Reals:
        return annealed_vectors(self.model, self._streams(0), planar=True)

    def _with_guess(self, task: QuantumTask, restart: int) -> QuantumTask:
        """The first of a sector is the start as it is. The others add a guess at the order or the signs."""
        if not self.signed:
            patterns = self.landscape.product_states.patterns[self.landscape.valleys]
            return task.with_form(pattern=patterns[restart - 1]) if 0 < restart <= len(patterns) else task
        match _SIGN_GUESSES[min(restart, len(_SIGN_GUESSES) - 1)]:
            case "strongest bonds":
                return task
            case "none":
                return task.with_form(phases=None)
            case "planar order":
                return task.with_form(phases=phases_of(self._planar_vectors[restart - 2]))
            case "order":
                return task.with_form(phases=phases_of(self._vectors[0]), pattern=self._vectors[0, :, 2])
        return task.with_form(phases=tree_phases(self.model, task.rng))

    def ranked(self, numbers: list[int]) -> list[int]:
        return sorted(numbers, key=lambda number: self.candidates[number].trend.energy)

    def survivors(self, running: list[int], step: int) -> list[int]:
        """A network goes on while it could still win. Guesses at the signs are thinned out in any case."""
        if (step := step - self.first_step) < FIRST_CUT:
            return running
        ranked = self.ranked(running)
        candidates = [self.candidates[number] for number in ranked]
        most = 64 if step < 80 or not self.signed else 4 if step < 160 else 2
        kept = stopping.survivors([e.trend for e in candidates], [e.task.sector for e in candidates], most)
        if candidates[0].task.network.depends_on_guess:
            kept = stopping.contenders(
                {k: candidates[k].trend for k in kept},
                {k: candidates[k].task.network.quantum_numbers for k in kept},
                self.landscape.flip_energy,
            )
        warming = {number for number in running if self.candidates[number].must_warm_up(step)}
        return sorted({ranked[position] for position in kept} | warming)

    def progress(self, running: list[int], step: int) -> Progress:
        candidates = [self.candidates[number] for number in self.ranked(running)]
        is_early = step - self.first_step < FIRST_CUT and len(self.candidates) > 1
        if is_early or any(each.must_warm_up(step) for each in candidates):
            return "tuning"
        return stopping.progress(
            [candidate.trend for candidate in candidates],
            n=self.model.n,
            scale=self.landscape.scale(candidates[0].trend.energy),
            unit=self.landscape.flip_energy,
            tolerance=self.settings.tolerance * (1 if step else _FIRST_LOOK),
            signed=self.signed,
        )

    def finalists(self, running: list[int]) -> list[int]:
        """The lowest network, then those close enough to be measured beside it. Signs leave that open anyway.

        The margin is wide, since a trend can miss rare states, and with them most of a network's bias.
        """
        best, *others = self.ranked(running)
        lowest = self.candidates[best].trend
        reach = lowest.energy + 3 * lowest.error + 5 * ACCURACY * self.landscape.scale(lowest.energy)
        trends = {number: self.candidates[number].trend for number in others if not self.signed}
        close = [
            k
            for k, trend in trends.items()
            if trend.energy < np.inf and trend.may_lie_below(reach, self.landscape.flip_energy)
        ]
        return [best, *close[:_MOST_RIVALS]]

    def sector_trends(self) -> dict[int | None, Trend]:
        """Of each sector's lowest network."""
        trends: dict[int | None, Trend] = {}
        for candidate in sorted(self.candidates, key=lambda candidate: candidate.trend.energy):
            trends.setdefault(candidate.task.sector, candidate.trend)
        return trends
