"""Training one problem's networks at each beta, as a list of stages that can be saved and resumed.

Variational training needs no samples, and its population only checks the result. A fit by likelihood takes
the population's states. Sequential tempering moves the population to each new beta with the last network.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.arrays import States
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.mcmc.moves import Cycle, Move
from metavmc.engine.mcmc.population_annealing import PopulationAnnealing
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import moves_for
from metavmc.engine.mcmc.systems import System
from metavmc.engine.networks.autoregressive.conditioned import rate_factors
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.networks.autoregressive.network import Network, one_torch_thread
from metavmc.engine.networks.autoregressive.proposal import Proposal, Proposals
from metavmc.engine.networks.autoregressive.sites import Sites, Values
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.problems.repeats import digest
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.sampling.neural import faults
from metavmc.engine.sampling.neural.moves import LONGEST_REJECTION, balanced_sweeps, move_name, neural_moves
from metavmc.engine.sampling.neural.population import SLICE, PopulationState, ReferencePopulation
from metavmc.engine.sampling.neural.training import (
    WARM_FACTOR,
    LikelihoodTraining,
    Training,
    TrainingSchedule,
    TrainingState,
    VariationalTraining,
)
from metavmc.spec.neural import NetworkReport, Neural
from metavmc.spec.optimizers import Adam
from metavmc.spec.sampling import Sample
from metavmc.spec.settings import unless_auto
from metavmc.spec.starts import Start, StartInfo

_TRAINING, _SAMPLES, _CHECKING, _COOLING = 0.3, 0.15, 0.04, 0.03
"""Shares of the budget, for each beta."""
_PASSING_FACTOR = 0.3
"""A factor on the work at the betas that sequential tempering only passes through."""
_STEPS = 1000
"""Training steps at an effort of 1, if the budget allows."""
_FAST_MIXING = 0.7
"""Beta times the typical local field, up to which local moves need no help."""
_FIRST_SWEEPS = 32
_FEWEST_STEPS, _LARGEST, _MOVES_PER_DRAW, _USEFUL_ACCEPTANCE = 300, 2**18, 5, 0.5
"""`auto` tries a network only if it can be trained, and keeps it only if its moves are accepted."""


class TrainedNetwork(NamedTuple):
    parameters: Tensor
    report: NetworkReport


@dataclass
class TrainerState:
    population: PopulationState
    annealing: PopulationAnnealing | None
    stage: int = 0
    parameters: Tensor | None = None
    """The weights in training, of all blocks end to end."""
    beta: float = 0.0
    """The beta that they are for."""
    steps: int = 0
    rate_factors: Tensor | None = None
    second: Tensor | None = None
    """The weights of a second network, against which the first is checked for mode collapse."""
    training: TrainingState | None = None
    trained: list[TrainedNetwork] = field(default_factory=list)
    """For each of the job's betas so far."""


class TrainerStage(NamedTuple):
    advance: Callable[["Trainer", "TrainerStage"], bool]
    """Does a slice of the work, and tells whether that was the last."""
    earlier_beta: float
    beta: float
    block: int = 0


def suits_twobo(system: System) -> bool:
    """Whether these are spins on a graph about as narrow as a square lattice."""
    sites = Sites.of(system)
    return not sites.colors and sites.frontier <= 3 * system.n**0.5 and system.n * sites.frontier <= _LARGEST


class Trainer:
    def __init__(
        self,
        spec: Sample,
        system: System,
        initial: InitialWeights,
        budget: float,
        key: int,
        saved: TrainerState | None = None,
    ) -> None:
        self._spec, self._system, self._initial, self._budget, self._key = spec, system, initial, budget, key
        self._options = options = spec.neural or Neural()
        self._betas, self._stored_betas = sorted(spec.betas or ()), initial.trained_betas(system.problem)
        sites = Sites.of(system)
        self._architecture, self._networks = initial.networks(options, sites, options.block_size)
        self._sequential, self._has_blocks = spec.method == "sequential_tempering", len(self._networks) > 1
        asks_for_fit = self._sequential or options.training == "likelihood" or bool(options.block_size)
        self._by_likelihood = asks_for_fit or self._has_blocks
        self._draws = -(-options.samples // options.population) if self._by_likelihood else 1
        self._sizes = [network.size for network in self._networks]
        sample_bytes = 4 * (self._draws + 2) * options.population * system.n
        needed = sample_bytes + 8 * len(self._betas) * sum(self._sizes)
        require_memory(needed, "lower neural.samples or neural.population, or use fewer betas")
        self._population = ReferencePopulation(
            spec, system, sites, options.population, key, saved.population if saved else None
        )
        self.state = saved or TrainerState(self._population.state, None)
        self._stages, self._threads = list(self._plan()), 1
        self._training: Training | None = None

    def _ladder(self) -> list[float]:
        if not self._sequential:
            return self._betas
        hottest = min(_FAST_MIXING / self._system.local_field, self._betas[0])
        steps = np.linspace(hottest, self._betas[-1], self._options.stages + 1)
        gap = (steps[1] - steps[0]) / 2
        between = (float(step) for step in steps if np.abs(step - self._betas).min() > gap)
        return sorted({*self._betas, *between})

    def _plan(self) -> Iterator[TrainerStage]:
        fitting = [Trainer._settle, Trainer._collect, Trainer._take_weights]
        variational = [Trainer._take_weights, Trainer._train_first, Trainer._settle, Trainer._train_second]
        for index, betas in enumerate(pairwise([0.0, *self._ladder()])):
            if not (self._sequential and index):
                yield TrainerStage(Trainer._cool, *betas)
            yield from (
                TrainerStage(each, *betas) for each in (fitting if self._by_likelihood else variational)
            )
            if self._by_likelihood:
                yield from (TrainerStage(Trainer._fit, *betas, block) for block in range(len(self._networks)))
            if betas[1] in self._betas:
                yield from (TrainerStage(each, *betas) for each in (Trainer._anneal, Trainer._report))

    @property
    def fraction(self) -> float:
        return self.state.stage / len(self._stages)

    @property
    def is_done(self) -> bool:
        return self.state.stage == len(self._stages)

    @one_torch_thread()
    def advance(self, threads: int = 1) -> None:
        self._threads = self._population.threads = threads
        stage = self._stages[self.state.stage]
        if stage.advance(self, stage):
            self.state.stage += 1
            self.state.training = self._training = None

    def _rng(self, use: int = 1) -> Generator:
        return np.random.default_rng([self._key, self.state.stage, use])

    def _stage_key(self) -> int:
        return int(self._rng(3).integers(2**63))

    def _work_factor(self, beta: float) -> float:
        return 1.0 if beta in self._betas else _PASSING_FACTOR

    def _auto_steps(self, share: float = 1.0) -> int:
        cost = sum(network.step_cost(self._options.batch) for network in self._networks)
        return max(10, int(share * min(_STEPS * self._spec.effort, _TRAINING * self._budget / cost)))

    def _steps(self, beta: float) -> int:
        if not sum(self._sizes):
            return 0
        if self._options.steps != "auto":
            return self._options.steps
        return 0 if beta in self._stored_betas else self._auto_steps(self._work_factor(beta))

    def _proposals(self, parameters: Tensor | None, beta: float) -> Proposals:
        """None before there are any weights."""
        if parameters is None:
            return ()
        blocks = parameters.split_with_sizes(self._sizes)
        return [Proposal(network, own, beta) for network, own in zip(self._networks, blocks, strict=True)]

    def _current(self) -> Proposals:
        return self._proposals(self.state.parameters, self.state.beta)

    def _cool(self, stage: TrainerStage) -> bool:
        return self._population.cool(stage.earlier_beta, stage.beta, _COOLING * self._budget)

    def _population_moves(self, stage: TrainerStage) -> tuple[float, Proposals, float]:
        """The beta, the networks and the work with which the population settles and collects."""
        proposals = self._current() if self._sequential or not self._by_likelihood else ()
        share = self._work_factor(stage.beta) * _SAMPLES if self._by_likelihood else _CHECKING
        return stage.beta, proposals, share * self._budget

    def _settle(self, stage: TrainerStage) -> bool:
        return self._population.settle(*self._population_moves(stage))

    def _collect(self, stage: TrainerStage) -> bool:
        return self._population.collect(*self._population_moves(stage), self._draws)

    def _take_weights(self, stage: TrainerStage) -> bool:
        """Each beta goes on from the last, unless a stored start has something better."""
        state, stored, beta = self.state, self._initial.stored, stage.beta
        if state.parameters is None or (stored and not self._sequential) or beta in self._stored_betas:
            state.parameters = self._initial.parameters(self._networks, beta, self._rng())
            if stored and stored.conditioned:
                state.rate_factors = rate_factors(self._networks[0], state.parameters)
        state.beta, state.steps = beta, self._steps(beta)
        return True

    def _schedule(self, network: Network, beta: float, steps: int, warm: bool = False) -> TrainingSchedule:
        factors = WARM_FACTOR if self.state.rate_factors is None else self.state.rate_factors
        usual = network.rate * (network.fit_factor if self._by_likelihood else 1) * (factors if warm else 1.0)
        rate = unless_auto(self._options.learning_rate) or usual
        return TrainingSchedule(beta, steps, rate, self._stage_key(), warm)

    def _train(self, training: Training) -> bool:
        self._training, self.state.training = training, training.state
        return training.advance(SLICE, self._threads)

    def _train_first(self, stage: TrainerStage) -> bool:
        state, (network,) = self.state, self._networks
        if (training := self._training) is None:
            assert state.parameters is not None
            schedule = self._schedule(network, stage.beta, state.steps, self._initial.stored is not None)
            settings = network, state.parameters, schedule, self._options
            training = VariationalTraining(*settings, stage.earlier_beta, state.training)
        if is_last := self._train(training):
            state.steps = training.state.step
        return is_last

    def _train_second(self, stage: TrainerStage) -> bool:
        """A second network stands in for a population that is stuck, if the first may have collapsed."""
        state, (network,) = self.state, self._networks
        if state.training is None or state.second is None:
            state.second = None
            if state.population.mixed or not network.size or not self._diagnosis(stage.beta).looks_narrow():
                return True
            state.second = network.initial(self._rng())
        if (training := self._training) is None:
            schedule = self._schedule(network, stage.beta, self._steps(stage.beta) or self._auto_steps())
            training = VariationalTraining(
                network, state.second, schedule, self._options, 0.0, state.training
            )
        return self._train(training)

    def _split(self) -> tuple[Values, Values]:
        """Split the samples into fitted and held-out ones by chain, so that correlated states do not leak."""
        held_out = 2 * max(1, round(self._options.validation * self._population.size / 2))
        return self.state.population.samples[:, held_out:], self.state.population.samples[:, :held_out]

    def _fit(self, stage: TrainerStage) -> bool:
        state, network = self.state, self._networks[stage.block]
        if not state.steps:
            return True
        if (training := self._training) is None:
            assert state.parameters is not None
            parameters = state.parameters.split_with_sizes(self._sizes)[stage.block]
            settings = network, parameters, self._schedule(network, stage.beta, state.steps), self._options
            training = LikelihoodTraining(*settings, *self._split(), state.training)
        return self._train(training)

    def _anneal(self, stage: TrainerStage) -> bool:
        """For the reference entropy, which also needs the energy of a population that has mixed."""
        state = self.state
        if self._has_blocks or not state.population.mixed:
            return True
        state.annealing = state.annealing or PopulationAnnealing.start(self._system, self._key)
        return state.annealing.cool(
            self._system, self._stage_key(), stage.beta, _COOLING * self._budget, SLICE
        )

    def _diagnosis(self, beta: float) -> faults.Diagnosis:
        (proposal,), (fitted, held_out), population = self._current(), self._split(), self.state.population
        stream, annealing = DeviceStream(self._system.backend, self._stage_key()), self.state.annealing
        affordable = _CHECKING * self._budget / proposal.network.draw_cost(faults.DRAWS)
        count = int(faults.DRAWS * np.clip(affordable, 1 / 8, np.clip(4 * self._spec.effort, 1, 4)))
        second = self._proposals(self.state.second, beta)
        return faults.Diagnosis(
            self._system,
            beta,
            proposal,
            *proposal.draw(count, stream, self._threads),
            held_out if self._by_likelihood else population.samples,
            annealing.estimate() if annealing and population.mixed else None,
            population.mixed,
            faults.mean_nll([proposal], fitted, self._threads) if self._by_likelihood else None,
            second[0].draw(faults.DRAWS // 8, stream)[0] if second else None,
        )

    def _report(self, stage: TrainerStage) -> bool:
        state, beta, proposals, sweeps = self.state, stage.beta, self._current(), self._options.sweeps
        assert state.parameters is not None
        if self._has_blocks:
            stranded = self._population.stranded(beta, proposals) if sweeps == 0 else None
            found = faults.of_blocks(proposals, *self._split(), stranded, self._threads)
        else:
            found = self._diagnosis(beta).summary(alone=sweeps == 0)
        sweeps = balanced_sweeps(self._system, proposals, self._spec.width) if sweeps == "auto" else sweeps
        report = NetworkReport(network=self._architecture, steps=state.steps, sweeps=sweeps, **found)
        state.trained.append(TrainedNetwork(state.parameters.clone(), report))
        return True

    def expected_cost(self) -> float:
        """Of variational training, its checks and the draws. Infinite if too few steps can be afforded."""
        (network,), spec, steps = self._networks, self._spec, self._auto_steps()
        training = steps * network.step_cost(self._options.batch) + (_COOLING + _CHECKING) * self._budget
        drawing = _MOVES_PER_DRAW * spec.draws * network.draw_cost(2 * spec.width)
        return len(self._betas) * (training + drawing) if steps >= _FEWEST_STEPS else math.inf

    # The rest is for a trainer that is done.

    @property
    def is_useful(self) -> bool:
        reports = [each.report for each in self.state.trained]
        return all(not each.decisive and (each.acceptance or 0) >= _USEFUL_ACCEPTANCE for each in reports)

    @property
    def local_sweeps(self) -> int:
        return self.state.trained[0].report.sweeps

    def moves(self, replicas: Replicas) -> list[Move]:
        proposals = list(map(self._proposals, (each.parameters for each in self.state.trained), self._betas))
        return neural_moves(replicas, self._system, proposals, self._spec.update, self.local_sweeps)

    def prepared_starts(self, states: States, key: int) -> States:
        """First states for chains with neural moves, from those for any chains. Given ones stay."""
        if self._spec.initial_states not in ("dispersed", "random"):
            return states
        # No network is fitted to raw starts, which could therefore reject it for ever.
        local = Replicas.start([self._system], np.array(self._betas), states, [key])
        Cycle(moves_for(self._spec.update, local, [self._system])).apply(range(_FIRST_SWEEPS), 1)
        return fetch(local.states[0])

    def reports(self, replicas: Replicas) -> list[NetworkReport]:
        """For each beta, with the longest run of rejections among these replicas."""
        longest = fetch(replicas.counts[move_name(len(self._networks))][LONGEST_REJECTION, 0]).max((1, 2))
        pairs = zip(self.state.trained, longest.tolist(), strict=True)
        return [each.report.model_copy(update={"longest_rejection": own}) for each, own in pairs]

    def start(self) -> Start | None:
        """The trained networks, if the job names them."""
        if (name := self._options.name) is None:
            return None
        network, stored, problem = self._networks[0], self._initial.stored, self._system.problem
        sampler = network.info(self._architecture, self._betas, sum(self._sizes))
        block_size = stored.sampler.block_size if stored and stored.sampler else self._options.block_size
        problems = [each.model_dump(mode="json") for each in self._spec.named]
        info = StartInfo(
            conditioned=False,
            n=problem.n,
            labels=problem.labels,
            hidden=network.width,
            algorithm="pretrain",
            optimizer=Adam(),
            inner_steps=0,
            ensemble={"type": "problems", "problems": problems},
            parent=stored.id if stored else None,
            sampler=sampler.model_copy(update={"block_size": block_size, "target": digest(problem)}),
        )
        return Start(
            name, info, {"parameters": np.stack([fetch(each.parameters) for each in self.state.trained])}
        )
