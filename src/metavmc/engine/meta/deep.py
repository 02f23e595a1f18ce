"""Meta-training the deep wavefunction: SR on the samples of several Hamiltonians at once.

Each step replaces the oldest of them with a new draw, which takes over its chains. So the chains stay near
equilibrium without a burn-in. Rende and others (2025) call such a network a foundation neural quantum state.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.meta.task_family import Score
from metavmc.engine.meta.trials import Trial
from metavmc.engine.networks.deep import Deep
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.deep_start import deep_task
from metavmc.engine.quantum.dense import DenseSamples
from metavmc.engine.quantum.ensemble_chains import EnsembleChains, SharedSamples
from metavmc.engine.quantum.guesses import annealed_vectors
from metavmc.engine.quantum.kernel_loading import load_kernels
from metavmc.engine.quantum.starts import RandomQuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays, nested, within
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.optimizers import Moments, descent
from metavmc.spec.deep import deep_width
from metavmc.spec.jobs import MetaTrain, unless_auto
from metavmc.spec.optimizers import StochasticReconfiguration
from metavmc.spec.starts import NOT_STORED, Start, StartInfo

_SAMPLES = 256
"""In a step, over all its problems."""
_SURVEYED = 16
"""The draws that show whether an ensemble has exchange or signs."""
_USUAL_SWEEPS, _SETTLING_SWEEPS, _BURN_IN = 0.5, 1.5, 6
"""Before a step: for a problem's own chains, for those that it takes over, and for random states."""
_SCORED_CHAINS, _SCORED_SWEEPS = 16, 3
_VARIANCE_WEIGHT = 2.0
"""Between good weights, the energies differ by less than their noise. The variances do not."""
_LAST_RATE = 0.1
_OUTER = StochasticReconfiguration(shift=3e-4)


def _surveyed(spec: MetaTrain, splits: Splits) -> list[Hamiltonian]:
    rng = stream(spec.seed, Purpose.META_START, 1)
    return [Hamiltonian.of(splits.training(rng)) for _ in range(1 if splits.identical else _SURVEYED)]


def trains_deep(spec: MetaTrain, splits: Splits, job: JobResources) -> bool:
    """`auto` leaves Ising couplings to the RBM, and any request with settings of the paper's or the RBM's."""
    if spec.initialization not in NOT_STORED:
        return job.context.load_initialization(spec.initialization)[0].network == "deep"
    if spec.network != "auto" or splits.example.type != "pauli":
        return spec.network == "deep"
    settings = spec.initialization, spec.hidden, spec.outer_optimizer
    if spec.algorithm != "multitask" or not spec.conditioned or settings != ("auto",) * 3:
        return False
    operators = [model.operators for model in _surveyed(spec, splits)]
    return any(each.relations.any() or not each.is_sign_free for each in operators)


@dataclass(frozen=True)
class _State:
    weights: Tensor
    """One row."""
    moments: Moments
    spins: Tensor | None = None


class DeepFamily:
    def __init__(self, spec: MetaTrain, splits: Splits, job: JobResources) -> None:
        self._spec, self._splits, self._job, self._backend = spec, splits, job, job.backend
        self._inner = unless_auto(spec.optimizer) or StochasticReconfiguration()
        self._outer = unless_auto(spec.outer_optimizer) or _OUTER
        self._samples = unless_auto(spec.samples) or max(8, _SAMPLES // spec.tasks)
        self._parent = None if spec.initialization in NOT_STORED else spec.initialization
        self._first = load_start(job.context, self._parent)[1] if self._parent else RandomQuantumStart(Deep)
        rng, hidden = stream(spec.seed, Purpose.META_START), unless_auto(spec.hidden)
        model = max(_surveyed(spec, splits), key=lambda model: (not model.operators.is_sign_free, model.n))
        task = self._first.task(model, hidden, rng)
        assert isinstance(task, QuantumTask)
        self._example, self._width = task, deep_width(task.hidden)
        require_memory(task.memory(spec.tasks * self._samples), "lower `hidden`, `tasks` or `samples`")
        self._state = _State(self._first.parameters(task)[None].to(job.backend.device), {})
        self._drawn: dict[int, QuantumTask] = {}
        if spec.time_limit:
            with job.budget.uncounted():
                load_kernels(task.network, job.backend)

    def _task(self, purpose: Purpose, index: int) -> QuantumTask:
        stop_point()
        rng = stream(self._spec.seed, purpose, index)
        model = Hamiltonian.of(self._splits.draw(purpose, index, rng))
        task = deep_task(model, self._width, self._example.network.parts, rng)
        if model.conserved != "magnetization" or model.is_flip_symmetric:
            return task
        polarisation = annealed_vectors(model, rng)[0, :, 2].sum()
        return task.with_form(sector=min(model.sectors, key=lambda sector: abs((sector or 0) - polarisation)))

    def _training_chains(self, step: int, rng: Generator) -> EnsembleChains:
        """Of the draws from `step` on, in that order. The last takes over from the one before the first."""
        count, spins = self._spec.tasks, self._state.spins
        numbers = range(max(step - 1, 0), step + count)
        self._drawn = {k: self._drawn.get(k) or self._task(Purpose.TRAINING, k) for k in numbers}
        tasks = [self._drawn[number] for number in numbers[-count:]]
        if spins is None:
            return self._burnt_in(tasks, self._samples, rng, self._example.power)
        states = [own[:, : task.model.n] for own, task in zip(spins.roll(-1, 0), tasks, strict=True)]
        sweeps = [_USUAL_SWEEPS] * (count - 1) + [_SETTLING_SWEEPS]
        old, new = (self._drawn[number].network for number in (numbers[0], numbers[-1]))
        if (old.model.n, old.conserved, old.sector) != (new.model.n, new.conserved, new.sector):
            states[-1], sweeps[-1] = tasks[-1].network.random_states(self._samples, rng), _BURN_IN
        chains = EnsembleChains(tasks, states, self._backend, self._example.power)
        chains.sweep(self._state.weights, rng, sweeps)
        return chains

    def _burnt_in(
        self, tasks: Sequence[QuantumTask], count: int, rng: Generator, power: float = 2
    ) -> EnsembleChains:
        chains = EnsembleChains(
            tasks, [task.network.random_states(count, rng) for task in tasks], self._backend, power
        )
        chains.sweep(self._state.weights, rng, [_BURN_IN] * len(tasks))
        return chains

    def _adapted(self, chains: EnsembleChains, rng: Generator) -> Tensor:
        """Each problem's weights after the inner steps, under which its chains are left."""
        sweeps, weights = [1.0] * len(chains.tasks), self._state.weights
        rates = weights.new_tensor([task.rate(self._inner) for task in chains.tasks])[:, None, None]

        def measure(parameters: Tensor) -> DenseSamples:
            return chains.samples(parameters[:, 0])

        adaptation = Adaptation(measure, weights.repeat(len(sweeps), 1)[:, None], self._inner, rates)
        for _ in range(self._spec.inner_steps):
            adaptation.advance()
            chains.sweep(adaptation.parameters[:, 0], rng, sweeps)
        return adaptation.parameters[:, 0]

    def update(self, step: int, progress: float) -> list[float]:
        """First-order MAML takes SR's direction at each problem's adapted weights."""
        spec, weights = self._spec, self._state.weights
        chains = self._training_chains(step, rng := stream(spec.seed, Purpose.TRAINING, step, 0))
        adapted = self._adapted(chains, rng) if spec.algorithm != "multitask" else weights
        samples, moments = chains.samples(adapted), self._state.moments
        if spec.algorithm == "reptile":
            change = weights - adapted.mean(0)
        else:
            direction = descent(self._outer, SharedSamples.of(samples), moments, step)[0]
            change = self._example.rate(self._outer) * direction
        decay = min(1.0, _LAST_RATE + 2 * (1 - progress))
        self._state = _State(weights - decay * change, moments, chains.spins)
        means = (samples.energies * samples.probabilities)[:, : self._samples].double().sum(1).tolist()
        return [
            task.model.offset + task.model.unit * mean for task, mean in zip(chains.tasks, means, strict=True)
        ]

    def scores(self, purpose: Purpose, indices: range) -> list[Score]:
        scores: list[Score] = []
        for first in indices[:: self._spec.tasks]:
            tasks = [self._task(purpose, index) for index in range(first, indices.stop)[: self._spec.tasks]]
            scores += self._scores(tasks, stream(self._spec.seed, purpose, first, 0))
        return scores

    def _scores(self, tasks: Sequence[QuantumTask], rng: Generator) -> list[Score]:
        count = self._samples if self._spec.inner_steps else _SCORED_CHAINS
        chains = self._burnt_in(tasks, count, rng)
        weights, draws, scores = self._adapted(chains, rng), [], []
        for _ in range(_SCORED_SWEEPS):
            chains.sweep(weights, rng, [1.0] * len(tasks))
            draws.append(chains.local_energies(weights).view(len(tasks), -1, count))
        for task, energies in zip(tasks, torch.stack(draws, 2).double().cpu().numpy(), strict=True):
            model, mean, variance = task.model, energies[0].mean(), energies.var((1, 2)).sum()
            error = energies[0].mean(0).std(ddof=1) / count**0.5
            loss = (mean + _VARIANCE_WEIGHT * variance) / model.n
            scores.append(Score(model.offset + model.unit * mean, loss, error=model.unit * error))
        return scores

    def references(self, indices: range) -> tuple[list[Score], list[Score]]:
        trial = Trial(self._spec.inner_steps, 4 * _SCORED_CHAINS, self._backend, optimizer=self._inner)
        example = self._splits.example
        baseline, random = (
            trial.scores(
                start, ((task.model, task.rng) for task in (self._task(Purpose.TEST, k) for k in indices))
            )
            for start in (self._first if self._parent else fallback_start(example)[1], random_start(example))
        )
        return baseline, random

    def state(self) -> Arrays:
        state = self._state
        tensors = {"weights": state.weights} | ({} if state.spins is None else {"spins": state.spins})
        own, moments = (
            {name: tensor.to("cpu", copy=True).numpy() for name, tensor in each.items()}
            for each in (tensors, state.moments)
        )
        return own | nested("moments", moments)

    def restore(self, state: Arrays) -> None:
        own, moments = (
            {name: torch.tensor(array, device=self._backend.device) for name, array in each.items()}
            for each in (state, within("moments", state))
        )
        self._state = _State(own["weights"], moments, own.get("spins"))

    def start(self) -> Start:
        spec, named = self._spec, self._example.network.named(self._state.weights[0].cpu())
        info = StartInfo(
            conditioned=True,
            quantum=True,
            network="deep",
            hidden=self._width,
            algorithm=spec.algorithm,
            optimizer=self._inner,
            inner_steps=spec.inner_steps,
            ensemble=spec.ensemble.model_dump(mode="json"),
            parent=self._parent,
        )
        return Start(
            spec.name, info, {f"deep.{name}": weight.numpy().copy() for name, weight in named.items()}
        )
