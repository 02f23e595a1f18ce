"""The networks that compete for one problem's ground state: in every sector, from several starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from metavmc.engine.quantum.guesses import ProductStates, is_glassy, tree_phases
from metavmc.engine.quantum.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.states import TunedStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import Problem
from metavmc.spec.quantum import QuantumSettings

MILESTONES = (5, 10, 15, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920)
"""The steps after which networks are compared. A problem's tuning ends at the last unless told otherwise."""
_FIRST_CUT = 20
_PLATEAU_STEP, _PLATEAU = 320, 0.85
"""From this step on, a variance that twice the steps did not bring down to this share has settled.
Signs take twice as long."""


@dataclass(frozen=True)
class Standing:
    """Means over a network's recent steps, normalised."""

    energy: float = np.inf
    error: float = 0.0
    variance: float = 0.0
    fall: float = 0.0
    """How much lower the energy is than over the steps before."""
    earlier_variance: float = 0.0

    @classmethod
    def of(cls, history: np.ndarray, samples: int) -> "Standing":
        """`history` is shaped (2, step). A step that rounding spoiled is left out."""
        finite = np.isfinite(history).all(0)
        if not finite[-2:].any():
            return cls()
        history, steps = history[:, finite], int(finite.sum())
        count = max(1, steps // 5)
        energy, variance = history[:, -count:].mean(1).tolist()
        before, halfway = history[0, -2 * count :][:count], history[1, : max(1, steps // 2)][-count // 2 :]
        error = 2 * (variance / samples / count) ** 0.5
        return cls(energy, error, variance, max(0.0, float(before.mean()) - energy), float(halfway.mean()))

    def v_score(self, n: int) -> float:
        """A sudden fall is not believed at once: the chains may just have missed the rare states."""
        return n * max(self.variance, self.earlier_variance / 4) / max(self.energy**2, 1e-30)

    @property
    def likely(self) -> float:
        """A low guess at the true energy. The bias is about the variance over a local gap of 4 or so."""
        return float(self.energy - self.fall - min(self.variance**0.5, self.variance / 4))

    @property
    def floor(self) -> float:
        """How low further tuning could bring the energy: an eigenvalue lies within one standard deviation."""
        return float(self.energy - 2 * self.variance**0.5 - 2 * self.fall)


@dataclass
class Entrant:
    task: QuantumTask
    start: QuantumStart
    standing: Standing = Standing()


def hamiltonian_for(problem: Problem, settings: QuantumSettings) -> Hamiltonian:
    return Hamiltonian.of(problem, along_z=settings.basis == "z" or settings.magnetization != "auto")


class Contest:
    def __init__(
        self, model: Hamiltonian, settings: QuantumSettings, streams: Callable[[int], Generator]
    ) -> None:
        self.model, self.settings, self._streams = model, settings, streams
        self.signed, self.entrants = not model.operators.is_sign_free, list[Entrant]()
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

    @cached_property
    def glassy(self) -> bool:
        return is_glassy(self.model)

    @cached_property
    def product_states(self) -> ProductStates:
        return ProductStates.of(self.model, self._streams(0))

    @cached_property
    def _planar_states(self) -> ProductStates:
        return ProductStates.of(self.model, self._streams(0), planar=True)

    @cached_property
    def restarts(self) -> int:
        if self.settings.restarts != "auto":
            return self.settings.restarts
        return 8 if self.signed else 1 if not self.glassy else 4 if len(self.sectors) <= 2 else 2

    def enter(self, start: QuantumStart, hidden: int | None) -> None:
        for sector in self.sectors:
            for restart in range(self.restarts):
                rng = self._streams(1 + len(self.entrants))
                symmetric = self.settings.symmetry and (restart < 3 or not self.signed)
                task = replace(start.task(self.model, hidden, rng, symmetric), sector=sector)
                if self.settings.wavefunction == "complex":
                    task = replace(task, parts=2)
                self.entrants.append(Entrant(self._varied(task, restart), start))

    def go_on_from(self, start: TunedStart) -> None:
        """The tuned network takes over its sector. The others stay, as the Hamiltonian may have changed."""
        task = start.fitted(self.entrants[0].task)
        if self.settings.magnetization != "auto":
            task = replace(task, sector=self.sectors[0])
        others = [entrant for entrant in self.entrants if entrant.task.sector != task.sector]
        self.entrants = [Entrant(task, start), *others]

    def _varied(self, task: QuantumTask, restart: int) -> QuantumTask:
        """The first of a sector is the start as it is. The others add a guess at the signs or the order."""
        if restart == 0:
            return task
        if not self.signed:
            pattern = self.product_states.vectors[restart - 1, :, 2]
            return replace(task, pattern=pattern, equivariant=False) if self.glassy else task
        match restart:
            case 1:
                return replace(task, phases=None)
            case 2 | 4:
                return replace(task, phases=self._planar_states.phases(restart - 2))
            case 3:
                return task
            case 5:
                states = self.product_states
                return replace(task, phases=states.phases(0), pattern=states.vectors[0, :, 2])
        return replace(task, phases=tree_phases(self.model, task.rng))

    def ranked(self, numbers: list[int]) -> list[int]:
        return sorted(numbers, key=lambda number: self.entrants[number].standing.energy)

    def survivors(self, running: list[int], step: int) -> list[int]:
        """A sector goes on while it could still win. Its restarts are thinned out in any case."""
        if step < _FIRST_CUT:
            return running
        ranked, kept = self.ranked(running), list[int]()
        best, most = self.entrants[ranked[0]].standing, 64 if step < 80 else 4 if step < 160 else 2
        for number in ranked:
            entrant = self.entrants[number]
            fellows = sum(self.entrants[other].task.sector == entrant.task.sector for other in kept)
            if not kept or (fellows < most and entrant.standing.floor <= best.energy + 3 * best.error + 1e-5):
                kept.append(number)
        return sorted(kept)

    def is_settled(self, running: list[int], step: int) -> bool:
        """Whether no network that could still win has much to gain."""
        if step < _FIRST_CUT and len(self.entrants) > 1:
            return False
        standings = [self.entrants[number].standing for number in self.ranked(running)]
        tolerance, late = self.settings.tolerance, step >= _PLATEAU_STEP * (1 + self.signed)
        share = self.model.ordinary_share
        to_beat = standings[0].energy - tolerance * share * abs(standings[0].energy)
        return all(
            standing.v_score(self.model.n) <= tolerance * share**2
            or (late and standing.variance > _PLATEAU * standing.earlier_variance)
            or (late and place > 0 and standing.likely > to_beat)
            for place, standing in enumerate(standings)
        )
