"""Training one problem's networks at each beta, as a list of stages that can be saved and resumed.

Variational training needs no samples, and its population only checks the result. A fit by likelihood takes
the population's states. Sequential tempering moves the population to each new beta with the last network.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.random import Generator
from pydantic import BaseModel
from torch import Tensor

from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.conditioned import rate_factors
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.networks.autoregressive.network import Network, one_torch_thread
from metavmc.engine.networks.autoregressive.proposal import Proposal, Proposals
from metavmc.engine.networks.autoregressive.sites import Sites, Values
from metavmc.engine.networks.autoregressive.stream import Stream
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.sampling.neural import faults
from metavmc.engine.sampling.neural.moves import balanced_sweeps
from metavmc.engine.sampling.neural.population import SLICE, ReferencePopulation, local_field
from metavmc.engine.sampling.neural.population_annealing import PopulationAnnealing
from metavmc.engine.sampling.neural.training import (
    WARM_FACTOR,
    LikelihoodTraining,
    Training,
    TrainingSchedule,
    VariationalTraining,
)
from metavmc.spec.neural import NetworkReport, Neural
from metavmc.spec.sampling import Sample
from metavmc.spec.settings import unless_auto

_TRAINING, _SAMPLES, _CHECKING, _COOLING = 0.3, 0.15, 0.04, 0.03
"""Shares of the budget, for each beta."""
_STEPS = 1000
"""Training steps at an effort of 1, if the budget allows."""
_FAST_MIXING = 0.7
"""Beta times the typical local field, up to which local moves need no help."""

Stage = Callable[[], bool]
"""Does a slice of work, and tells whether that was the last."""


class _TrainerProgress(BaseModel):
    stage: int = 0
    beta: float = 0.0
    """The beta that the current weights were trained at."""
    steps: int = 0
    reports: list[NetworkReport] = []


class Trainer:
    def __init__(
        self, spec: Sample, system: System, initial: InitialWeights, budget: float, key: int
    ) -> None:
        self.options = options = spec.neural or Neural()
        self.system, self._initial, self._budget, self._key = system, initial, budget, key
        self.betas, self._effort, self._width = sorted(spec.betas or ()), spec.effort, spec.width
        self._sites, self._trained_betas = Sites.of(system), initial.trained_betas(system.problem)
        self.architecture, self.networks = initial.networks(options, self._sites, options.block_size)
        self.sequential, self._is_blocked = spec.method == "sequential_tempering", len(self.networks) > 1
        self._fits = (
            self.sequential
            or options.training == "likelihood"
            or self._is_blocked
            or bool(options.block_size)
        )
        self._draws = -(-options.samples // options.population) if self._fits else 1
        ends = [0, *accumulate(network.size for network in self.networks)]
        self._size, self._blocks = ends[-1], [slice(*pair) for pair in pairwise(ends)]
        needed = 4 * (self._draws + 2) * options.population * system.n + 8 * len(self.betas) * self._size
        require_memory(needed, "lower neural.samples or neural.population, or use fewer betas")
        self.population = ReferencePopulation(spec, system, self._sites, options.population, key)
        self._annealing = None if self._is_blocked else PopulationAnnealing(system, key)
        self._progress, self._stages, self._threads = _TrainerProgress(), list(self._plan()), 1
        self._tensors: dict[str, Tensor] = {}
        self._proposals: Proposals = ()
        self._training: Training | None = None
        self._saved_training: Arrays = {}

    def _ladder(self) -> list[float]:
        if not self.sequential:
            return self.betas
        hottest = min(_FAST_MIXING / local_field(self.system), self.betas[0])
        steps = np.linspace(hottest, self.betas[-1], self.options.stages + 1)
        gap = (steps[1] - steps[0]) / 2
        return sorted(
            {*self.betas, *(float(step) for step in steps if np.abs(step - self.betas).min() > gap)}
        )

    def _plan(self) -> Iterator[Stage]:
        population, budget = self.population, self._budget
        for index, (earlier, beta) in enumerate(pairwise([0.0, *self._ladder()])):
            guided, share = self.sequential and index > 0, 1.0 if beta in self.betas else 0.3
            if not guided:
                yield partial(population.cool, earlier, beta, _COOLING * budget)
            if self._fits:
                work = share * _SAMPLES * budget
                yield partial(self._move, population.settle, beta, guided, work)
                yield partial(self._move, population.collect, beta, guided, work, self._draws)
                yield partial(self._take_weights, beta)
                yield from (partial(self._fit, beta, block) for block in range(len(self.networks)))
            else:
                yield partial(self._take_weights, beta)
                yield partial(self._train_variationally, earlier, beta)
                yield partial(self._move, population.settle, beta, True, _CHECKING * budget)
                yield partial(self._train_second_network, beta)
            if beta in self.betas:
                yield partial(self._anneal, beta)
                yield partial(self._report, beta)

    @property
    def fraction(self) -> float:
        return self._progress.stage / len(self._stages)

    @property
    def is_done(self) -> bool:
        return self._progress.stage == len(self._stages)

    @property
    def reports(self) -> list[NetworkReport]:
        return self._progress.reports

    def kept(self, name: str) -> list[Tensor]:
        """At each beta, the `parameters`, or the population's states that are `hardest` to leave."""
        return [self._tensors[f"{name} {index}"] for index in range(len(self.reports))]

    def proposals(self, parameters: Tensor, beta: float) -> Proposals:
        pairs = zip(self.networks, self._blocks, strict=True)
        return [Proposal(network, parameters[block], beta) for network, block in pairs]

    def auto_steps(self, share: float = 1.0) -> int:
        cost = sum(network.step_cost(self.options.batch) for network in self.networks)
        return max(10, int(share * min(_STEPS * self._effort, _TRAINING * self._budget / cost)))

    @property
    def planned_cost(self) -> float:
        """The work of variational training with `auto_steps`, and its checks."""
        training_cost = self.auto_steps() * self.networks[0].step_cost(self.options.batch)
        return len(self.betas) * (training_cost + (_COOLING + _CHECKING) * self._budget)

    @one_torch_thread()
    def advance(self, threads: int = 1) -> None:
        self._threads = self.population.threads = threads
        if self._stages[self._progress.stage]():
            self._progress.stage += 1
            self._proposals, self._training, self._saved_training = (), None, {}

    def _rng(self) -> Generator:
        return np.random.default_rng([self._key, self._progress.stage, 1])

    def _stage_key(self) -> int:
        return int(np.random.default_rng([self._key, self._progress.stage, 3]).integers(2**63))

    def _current(self) -> Proposals:
        self._proposals = self._proposals or self.proposals(self._tensors["parameters"], self._progress.beta)
        return self._proposals

    def _move(self, stage: Callable[..., bool], beta: float, guided: bool, *amounts: float) -> bool:
        return stage(beta, self._current() if guided else (), *amounts)

    def _take_weights(self, beta: float) -> bool:
        """Each beta goes on from the last, unless a stored start has something better."""
        stored, tensors = self._initial.stored, self._tensors
        if "parameters" not in tensors or (stored and not self.sequential) or beta in self._trained_betas:
            tensors["parameters"] = self._initial.parameters(self.networks, beta, self._rng())
            if stored and stored.conditioned:
                tensors["factors"] = rate_factors(self.networks[0], tensors["parameters"])
        self._progress.beta, self._progress.steps = beta, self._steps(beta)
        return True

    def _steps(self, beta: float) -> int:
        if not self._size:
            return 0
        if self.options.steps != "auto":
            return self.options.steps
        return 0 if beta in self._trained_betas else self.auto_steps(1.0 if beta in self.betas else 0.3)

    def _schedule(self, network: Network, beta: float, steps: int, warm: bool = False) -> TrainingSchedule:
        factors = self._tensors.get("factors", WARM_FACTOR) if warm else 1.0
        usual = network.rate * (network.fit_factor if self._fits else 1) * factors
        return TrainingSchedule(
            beta, steps, unless_auto(self.options.learning_rate) or usual, self._stage_key(), warm
        )

    def _train(self, training: Training) -> bool:
        self._training = training
        if self._saved_training:
            training.restore(self._saved_training)
            self._saved_training = {}
        return training.advance(SLICE, self._threads)

    def _train_variationally(self, first_beta: float, beta: float) -> bool:
        if (training := self._training) is None:
            network, parameters = self.networks[0], self._tensors["parameters"]
            schedule = self._schedule(network, beta, self._progress.steps, self._initial.stored is not None)
            training = VariationalTraining(network, parameters, schedule, self.options, first_beta)
        if is_last := self._train(training):
            self._progress.steps = training.step
        return is_last

    def _train_second_network(self, beta: float) -> bool:
        """It stands in for a population that is stuck, if the first network may have collapsed."""
        if (training := self._training) is None:
            if not self._saved_training:
                self._tensors.pop("second", None)
                if self.population.mixed or not self._size or not self._diagnosis(beta).looks_narrow:
                    return True
            network = self.networks[0]
            self._tensors["second"] = parameters = network.initial(self._rng())
            schedule = self._schedule(network, beta, self._steps(beta) or self.auto_steps())
            training = VariationalTraining(network, parameters, schedule, self.options, 0.0)
        return self._train(training)

    def _split(self) -> tuple[Values, Values]:
        """Split the samples into fitted and held-out ones by chain, so that correlated states do not leak."""
        held_out = 2 * max(1, round(self.options.validation * self.population.size / 2))
        return self.population.samples[:, held_out:], self.population.samples[:, :held_out]

    def _fit(self, beta: float, block: int) -> bool:
        if not self._progress.steps:
            return True
        if (training := self._training) is None:
            network, parameters = self.networks[block], self._tensors["parameters"][self._blocks[block]]
            schedule = self._schedule(network, beta, self._progress.steps)
            training = LikelihoodTraining(network, parameters, schedule, self.options, *self._split())
        return self._train(training)

    def _anneal(self, beta: float) -> bool:
        """The reference entropy also needs the energy of a population that has mixed."""
        if self._annealing is None or not self.population.mixed:
            return True
        return self._annealing.cool(beta, _COOLING * self._budget)

    def _diagnosis(self, beta: float) -> faults.Diagnosis:
        (proposal,), (fitted, held_out) = self._current(), self._split()
        stream, population = Stream(self.system.backend, self._stage_key()), self.population
        affordable = _CHECKING * self._budget / proposal.network.draw_cost(faults.DRAWS)
        count = int(faults.DRAWS * np.clip(affordable, 1 / 8, np.clip(4 * self._effort, 1, 4)))
        second = self._tensors.get("second")
        return faults.Diagnosis(
            self.system,
            beta,
            proposal,
            *proposal.draw(count, stream, self._threads),
            held_out if self._fits else population.samples,
            self._annealing.log_z() if self._annealing and population.mixed else None,
            population.mixed,
            faults.mean_nll([proposal], fitted, self._threads) if self._fits else None,
            None if second is None else self.proposals(second, beta)[0].draw(faults.DRAWS // 8, stream)[0],
        )

    def _report(self, beta: float) -> bool:
        proposals, sweeps, index = self._current(), self.options.sweeps, len(self.reports)
        if self._is_blocked:
            alone = self.population.chains(beta, proposals, 0) if sweeps == 0 else None
            found = faults.of_blocks(proposals, *self._split(), alone, self._threads)
        else:
            found = self._diagnosis(beta).summary(alone=sweeps == 0)
        self._tensors[f"parameters {index}"] = self._tensors["parameters"].clone()
        self._tensors[f"hardest {index}"] = faults.hardest(
            self._sites, beta, proposals, self.population.values
        )
        sweeps = balanced_sweeps(self.system, proposals, self._width) if sweeps == "auto" else sweeps
        self.reports.append(
            NetworkReport(network=self.architecture, steps=self._progress.steps, sweeps=sweeps, **found)
        )
        return True

    def checkpoint(self) -> Checkpoint:
        population = self.population.checkpoint()
        parts = {
            "own": {name: tensor.cpu().numpy() for name, tensor in self._tensors.items()},
            "population": population.arrays,
            "annealing": self._annealing.arrays if self._annealing else {},
            "training": self._training.state() if self._training else self._saved_training,
        }
        arrays = {name: array for part, own in parts.items() for name, array in nested(part, own).items()}
        return Checkpoint({"own": self._progress.model_dump(), "population": population.state}, arrays)

    def restore(self, saved: Checkpoint) -> None:
        device, arrays = self.system.backend.device, saved.arrays
        self._progress, self._saved_training = (
            _TrainerProgress(**saved.state["own"]),
            within("training", arrays),
        )
        self._tensors = {
            name: torch.tensor(array).to(device) for name, array in within("own", arrays).items()
        }
        self.population.restore(Checkpoint(saved.state["population"], within("population", arrays)))
        if self._annealing:
            self._annealing.arrays = {name: own.copy() for name, own in within("annealing", arrays).items()}
