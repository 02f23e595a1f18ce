"""Training one problem's networks at each beta, as a list of stages that can be saved and resumed.

Variational training needs no samples, and its population only checks the result. A fit by likelihood takes
the population's states. Sequential tempering moves the population to each new beta with the last network.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from pydantic import BaseModel
from torch import Tensor

from metavmc.engine.autoregressive import faults, training
from metavmc.engine.autoregressive.conditioned import rate_factors
from metavmc.engine.autoregressive.moves import NeuralChains, Proposals, balanced_sweeps
from metavmc.engine.autoregressive.network import one_torch_thread
from metavmc.engine.autoregressive.origins import Origin
from metavmc.engine.autoregressive.population import Population
from metavmc.engine.autoregressive.sites import Sites, Values, energies_of
from metavmc.engine.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.memory import require_memory
from metavmc.engine.sampling.systems import System
from metavmc.engine.statistics import estimate
from metavmc.engine.vmc.adaptation import Measured
from metavmc.spec.neural import NetworkReport, Neural
from metavmc.spec.sampling import Sample
from metavmc.spec.settings import unless_auto
from metavmc.spec.starts import Estimate

HARDEST = 4
_TRAINING, _SAMPLES, _CHECKING, _COOLING = 0.3, 0.15, 0.04, 0.03
"""Shares of the budget, for each beta."""
_SLICE = 3e7
"""The work between two looks at the host."""
_STEPS = 1000
"""At an effort of 1, if the budget allows."""
_RUNGS, _VALIDATIONS, _DRAWS, _OFFERS = 48, 16, 4096, 100
_FAST_MIXING = 0.7
"""Beta times the typical local field, up to which local moves need no help."""


class _Course(BaseModel):
    stage: int = 0
    clock: int = 0
    """Steps or rounds into the stage."""
    beta: float = 0.0
    """Of the current weights."""
    steps: int = 0
    window: int = 0
    mixed: bool = False
    best: tuple[int, float] = (0, 0.0)
    reports: list[NetworkReport] = []


Stage = Callable[[], bool]
"""Does a slice of work, and tells whether that was the last."""


class Schooling:
    def __init__(self, spec: Sample, system: System, origin: Origin, budget: float, key: int) -> None:
        self.options = options = spec.neural or Neural()
        self.system, self._origin, self._budget, self._key = system, origin, budget, key
        self.betas, self._effort, self._update = sorted(spec.betas or ()), spec.effort, spec.update
        self.architecture, self.networks = origin.networks(options, Sites.of(system), options.block_size)
        self.sequential = spec.method == "sequential_tempering"
        self.fits = self.sequential or options.training == "likelihood" or len(self.networks) > 1
        self._snapshots = -(-options.samples // options.population) if self.fits else 1
        self._scale = system.spread * math.sqrt(2 / system.n) or 1.0
        """A typical local field."""
        self._sizes = [network.size for network in self.networks]
        needed = 4 * (self._snapshots + 2) * options.population * system.n + 8 * len(self.betas) * sum(
            self._sizes
        )
        require_memory(needed, "lower neural.samples or neural.population, or use fewer betas")
        self.population = Population(spec, system, options.population, key)
        self._held_out = 2 * max(1, round(options.validation * self.population.size / 2))
        self._course, self._arrays, self._stages = _Course(), Arrays(), list(self._plan())
        self._threads, self._width = 1, spec.width

    def _plan(self) -> Iterator[Stage]:
        ladder = self.betas
        if self.sequential:
            steps = np.linspace(
                min(_FAST_MIXING / self._scale, ladder[0]), ladder[-1], self.options.stages + 1
            )
            gap = (steps[1] - steps[0]) / 2
            ladder = sorted({*ladder, *(float(step) for step in steps if np.abs(step - ladder).min() > gap)})
        for index, beta in enumerate(ladder):
            guided, share = self.sequential and index > 0, 1.0 if beta in self.betas else 0.3
            if not guided:
                yield partial(self._cool, ladder[index - 1] if index else 0.0, beta)
            if self.fits:
                yield partial(self._settle, beta, guided, share * _SAMPLES)
                yield partial(self._collect, beta, guided, share * _SAMPLES)
                yield partial(self._take_weights, beta)
                yield from (partial(self._fit, beta, block, share) for block in range(len(self.networks)))
            else:
                yield partial(self._take_weights, beta)
                yield partial(self._vary, "parameters", ladder[index - 1] if index else 0.0, beta)
                yield partial(self._settle, beta, True, _CHECKING)
                yield partial(self._vary_twin, beta)
            if beta in self.betas:
                yield partial(self._examine, beta)

    @property
    def fraction(self) -> float:
        return self._course.stage / len(self._stages)

    @property
    def is_done(self) -> bool:
        return self._course.stage == len(self._stages)

    @property
    def reports(self) -> list[NetworkReport]:
        return self._course.reports

    def kept(self, name: str) -> np.ndarray:
        """At each beta, the `parameters`, or the population's states that are `hardest` to leave."""
        return np.stack([self._arrays[f"{name} {index}"] for index in range(len(self.reports))])

    @one_torch_thread()
    def advance(self, threads: int = 1) -> None:
        course, self._threads, self.population.threads = self._course, threads, threads
        if self._stages[course.stage]():
            course.stage, course.clock = course.stage + 1, 0
            for name in ("mean", "square", "best"):
                self._arrays.pop(name, None)

    def _rng(self) -> Generator:
        return np.random.default_rng([self._key, self._course.stage, self._course.clock, 1])

    def proposals(self, parameters: np.ndarray, beta: float) -> Proposals:
        parts = torch.from_numpy(parameters).split_with_sizes(self._sizes)
        return [network.frozen(own, beta) for network, own in zip(self.networks, parts, strict=True)]

    def _current(self, wanted: bool = True) -> Proposals:
        return self.proposals(self._arrays["parameters"], self._course.beta) if wanted else ()

    def _move(self, beta: float, until: int, proposals: Proposals) -> bool:
        """Move the population for a slice of work. Tell whether the clock has reached `until`."""
        course, population = self._course, self.population
        rounds = min(until - course.clock, 1 + int(_SLICE / population.round_cost(proposals)))
        population.advance(beta, rounds, self._rng(), proposals)
        course.clock += rounds
        return course.clock == until

    def _cool(self, start: float, beta: float) -> bool:
        sweeps = int(np.clip(_COOLING * self._budget / _RUNGS / self.population.sweep_cost, 1, 32))
        rung = self._course.clock // sweeps + 1
        ends = np.arcsinh(np.array([start, beta]) * self._scale)
        now = float(np.sinh(np.interp(rung, (0, _RUNGS), ends))) / self._scale
        if self._move(now, rung * sweeps, ()):
            self.population.integrate(now)
        return self._course.clock == _RUNGS * sweeps

    def _settle(self, beta: float, guided: bool, share: float) -> bool:
        """Windows of doubling length, until the population has mixed within one, or the work is spent."""
        course, population, proposals = self._course, self.population, self._current(guided)
        if not course.clock:
            population.disperse()
            population.mark()
            course.window = 2
        if not self._move(beta, 2 * course.window, proposals):
            return False
        course.mixed = course.window > 2 and population.has_mixed()
        population.mark()
        spent = 4 * course.window * population.round_cost(proposals) > share * self._budget
        if course.mixed or (course.window > 2 and spent):
            population.integrate(beta, settled=True)
            self._arrays["samples"] = population.values[None]
            return True
        course.window *= 2
        return False

    def _collect(self, beta: float, guided: bool, share: float) -> bool:
        course, population, proposals = self._course, self.population, self._current(guided)
        affordable = share * self._budget / self._snapshots / population.round_cost(proposals)
        spacing = max(1, min(course.window // 4, int(affordable)))
        if not course.clock:
            self._arrays["samples"] = np.zeros((self._snapshots, population.size, self.system.n), np.int8)
        draw = course.clock // spacing
        self._move(beta, (draw + 1) * spacing, proposals)
        self._arrays["samples"][draw] = population.values
        return course.clock == self._snapshots * spacing

    def _take_weights(self, beta: float) -> bool:
        """Each beta goes on from the last, unless a stored start has something better."""
        origin, first = self._origin, "parameters" not in self._arrays
        if (
            first
            or (origin.stored and not self.sequential)
            or origin.is_trained_for(self.system.problem, beta)
        ):
            self._arrays["parameters"] = origin.parameters(self.networks, beta, self._rng()).numpy()
            if origin.stored and origin.stored.conditioned:
                first_weights = torch.from_numpy(self._arrays["parameters"])
                self._arrays["factors"] = rate_factors(self.networks[0], first_weights).numpy()
        self._course.beta, self._course.steps = beta, 0
        return True

    def auto_steps(self, share: float = 1.0) -> int:
        cost = sum(network.step_cost(self.options.batch) for network in self.networks)
        return max(10, int(share * min(_STEPS * self._effort, _TRAINING * self._budget / cost)))

    @property
    def planned_cost(self) -> float:
        """Of variational training with `auto_steps`, and its checks."""
        training_cost = self.auto_steps() * self.networks[0].step_cost(self.options.batch)
        return len(self.betas) * (training_cost + (_COOLING + _CHECKING) * self._budget)

    def _steps(self, beta: float, share: float = 1.0) -> int:
        if not sum(self._sizes):
            return 0
        if self.options.steps != "auto":
            return self.options.steps
        return 0 if self._origin.is_trained_for(self.system.problem, beta) else self.auto_steps(share)

    def _descend(
        self, parameters: Tensor, block: int, measure: Callable[[Tensor], Measured], steps: int, warm: bool
    ) -> Iterator[Measured]:
        """A slice of the steps of Adam."""
        course, network = self._course, self.networks[block]
        factors = torch.as_tensor(self._arrays.get("factors", training.WARM_FACTOR) if warm else 1.0)
        rate = (
            unless_auto(self.options.learning_rate)
            or network.rate * (network.fit_factor if self.fits else 1) * factors
        )
        descent = training.adaptation(measure, parameters, rate)
        descent.step = course.clock
        descent.moments = {
            name: torch.from_numpy(self._arrays[name]) for name in ("mean", "square") if course.clock
        }
        for _ in range(min(steps - course.clock, 1 + int(_SLICE / network.step_cost(self.options.batch)))):
            descent.step_sizes = [training.cooling_rate(course.clock, steps, warm)]
            batch = descent.advance()[0]
            course.clock += 1
            self._arrays |= {name: moment.numpy() for name, moment in descent.moments.items()}
            yield batch

    def _vary(self, name: str, start: float, beta: float) -> bool:
        course, options, rng = self._course, self.options, self._rng()
        fresh = name == "twin" or not self._origin.stored
        steps = self._steps(beta) or (self.auto_steps() if name == "twin" else 0)
        annealing = steps * (0.25 * fresh if options.annealing == "auto" else options.annealing)

        def measure(parameters: Tensor) -> training.Drawn:
            now = start + training.annealed(beta - start, course.clock, annealing)
            return training.variational(
                self.system, self.networks[0], parameters, now, options.batch, rng, self._threads
            )

        for batch in self._descend(torch.from_numpy(self._arrays[name]), 0, measure, steps, not fresh):
            course.steps += name != "twin"
            if course.clock > annealing and batch.q.var() < options.variance_stop * self.system.n:
                return True
        return course.clock == steps

    def _vary_twin(self, beta: float) -> bool:
        if not self._course.clock:
            self._arrays.pop("twin", None)
            if self._course.mixed or not self._sizes[0] or not self._examination(beta).looks_narrow:
                return True
            self._arrays["twin"] = self.networks[0].initial(self._rng()).numpy()
        return self._vary("twin", 0.0, beta)

    def _split(self) -> tuple[Values, Values]:
        """By chain, so that correlated states do not leak into the validation."""
        samples = self._arrays["samples"]
        return samples[:, self._held_out :], samples[:, : self._held_out]

    def _fit(self, beta: float, block: int, share: float) -> bool:
        course, options, network, rng = self._course, self.options, self.networks[block], self._rng()
        if not (steps := self._steps(beta, share)):
            return True
        parameters = torch.from_numpy(self._arrays["parameters"]).split_with_sizes(self._sizes)[block]
        fitted, held_out = self._split()

        def measure(now: Tensor) -> training.Batch:
            draws, chains = rng.integers(fitted.shape[:2], size=(options.batch, 2)).T
            values = fitted[draws, chains][:, network.sites.variables]
            return training.likelihood(
                network, now, beta, values, options.l2, options.dropout, rng, self._threads
            )

        def validate() -> None:
            recent = held_out[:: 1 + held_out[..., 0].size // (_DRAWS // 2)]
            loss = float(faults.surprise([network.frozen(parameters, beta)], recent, self._threads).mean())
            if not course.clock or loss < course.best[1]:
                course.best, self._arrays["best"] = (course.clock, loss), parameters.numpy().copy()

        if options.keep_best and not course.clock:
            validate()
        for _ in self._descend(parameters, block, measure, steps, warm=False):
            if options.keep_best and (steps - course.clock) % -(-steps // _VALIDATIONS) == 0:
                validate()
        if course.clock == steps:
            course.steps = steps
            if options.keep_best:
                parameters.copy_(torch.from_numpy(self._arrays["best"]))
        return course.clock == steps

    def _examination(self, beta: float) -> faults.Examination:
        proposals, (fitted, held_out), rng = self._current(), self._split(), self._rng()
        cost = self.networks[0].draw_cost(_DRAWS)
        count = int(_DRAWS * np.clip(_CHECKING * self._budget / cost, 1 / 8, np.clip(4 * self._effort, 1, 4)))
        drawn, logs = proposals[0].draw(count, rng, self._threads)
        training.require_finite(logs)
        twin = self._arrays.get("twin")
        return faults.Examination(
            self.system,
            beta,
            proposals,
            drawn,
            logs,
            held_out if self.fits else self._arrays["samples"],
            self.population.entropy(),
            self._course.mixed,
            self._nll(fitted) if self.fits else None,
            None if twin is None else self.proposals(twin, beta)[0].draw(_DRAWS // 8, rng)[0],
        )

    def _nll(self, samples: Values) -> Estimate:
        thinned = samples[:: 1 + samples[..., 0].size // _DRAWS]
        return estimate(faults.surprise(self._current(), thinned, self._threads).mean(0))

    def _stranded_in_blocks(self, beta: float) -> float:
        settings = (
            self.system,
            np.array([beta]),
            self.population.arrays["states"],
            self._key,
            False,
            self._update,
        )
        chains = NeuralChains(*settings, [self._current()], 0)
        chains.advance(_OFFERS)
        return float((chains.waits[0] == _OFFERS).any(0).mean())

    def _examine(self, beta: float) -> bool:
        proposals, sweeps, values = self._current(), self.options.sweeps, self.population.values
        alone = sweeps == 0
        if len(self.networks) == 1:
            examination = self._examination(beta)
            figures, found = examination.figures, examination.findings()
        else:
            fitted, held_out = map(self._nll, self._split())
            stranded = self._stranded_in_blocks(beta) if alone else None
            figures = {"training_nll": fitted, "validation_nll": held_out, "stranded": stranded}
            found = faults.block_faults(fitted, held_out)
        names, reasons = [name for name, _ in found], [reason for _, reason in found]
        if strands := alone and figures["stranded"] > faults.MOST_STRANDED:
            reasons.append(faults.stranding(figures["stranded"]))
        index, decisive = len(self.reports), bool(strands) or "mode_collapse" in names
        self._arrays[f"parameters {index}"] = self._arrays["parameters"].copy()
        q = beta * energies_of(self.system, values) - faults.surprise(proposals, values)
        self._arrays[f"hardest {index}"] = values[q.argsort(stable=True)[:HARDEST]]
        self.reports.append(
            NetworkReport(
                network=self.architecture,
                steps=self._course.steps,
                sweeps=balanced_sweeps(self.system, proposals, self._width) if sweeps == "auto" else sweeps,
                faults=names,
                reasons=reasons,
                decisive=decisive,
                **figures,
            )
        )
        return True

    def checkpoint(self) -> Checkpoint:
        arrays = nested("own", self._arrays) | nested("population", self.population.arrays)
        return Checkpoint(self._course.model_dump(), arrays)

    def restore(self, saved: Checkpoint) -> None:
        self._course = _Course(**saved.state)
        self._arrays, self.population.arrays = (
            {name: array.copy() for name, array in within(part, saved.arrays).items()}
            for part in ("own", "population")
        )
