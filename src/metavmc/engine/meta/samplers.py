"""Meta-training a sampler's network, so that a new disorder sample needs few variational steps."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.meta.gradients import meta_gradient
from metavmc.engine.meta.learner import OuterDescent
from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.task_family import Score
from metavmc.engine.networks.autoregressive.architectures import NETWORKS
from metavmc.engine.networks.autoregressive.conditioned import conditioned_parameters, first_map, rate_factors
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.networks.autoregressive.network import Network, one_torch_thread
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import stop_condition, stop_point, stopping_when
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.neural.objectives import Drawn, finite, variational
from metavmc.engine.sampling.neural.training import WARM_FACTOR, rate_schedule
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.errors import InvalidInputError
from metavmc.spec.jobs import MetaTrain, unless_auto
from metavmc.spec.neural import NetworkChoice, SamplerTraining
from metavmc.spec.optimizers import Adam, Sgd
from metavmc.spec.starts import Start, StartInfo

_SAMPLES, _SCORED = 256, 1024
_MAP_RATE, _SGD_RATE = 0.012, 0.1

Found = TypeVar("Found")


class _Task(NamedTuple):
    network: Network
    offset: float
    """Of its problem's energy."""
    rng: Generator
    stream: DeviceStream


class SamplerFamily:
    """A task's value is its network's variational free energy after the inner steps."""

    def __init__(self, spec: MetaTrain, sampler: SamplerTraining, splits: Splits, job: JobResources) -> None:
        self.spec, self.beta, self.splits, self.job = spec, sampler.beta, splits, job
        self.initial = InitialWeights.of(
            job.context, "random" if spec.initialization == "auto" else spec.initialization
        )
        choice: NetworkChoice = sampler
        if spec.conditioned and sampler.network == "auto":
            choice = NetworkChoice(network="twobo")
        self.architecture, (self.example,) = self.initial.networks(
            choice, Sites.of(system_of(self.splits.example, job.backend)), None
        )
        self.optimizer = unless_auto(spec.optimizer) or (Sgd() if spec.algorithm == "maml" else Adam())
        rng = stream(spec.seed, Purpose.META_START)
        if self.initial.stored:
            self.learned = self.initial.row(self.beta, job.backend.device)
        else:
            self.learned = first_map(self.example, rng) if spec.conditioned else self.example.initial(rng)
        self.earlier = self.learned.clone() if self.initial.stored else None
        outer = unless_auto(spec.outer_optimizer) or Adam()
        rate = unless_auto(outer.learning_rate) or (_MAP_RATE if spec.conditioned else self.example.rate)
        self.descent = OuterDescent(self.learned, outer, rate)

    def _for_tasks(
        self, work: Callable[[_Task], Found], purpose: Purpose, indices: range, *position: int
    ) -> list[Found]:
        backend = self.job.backend

        @one_torch_thread()
        @stopping_when(stop_condition())  # Other threads do not inherit it.
        def one(index: int) -> Found:
            stop_point()
            rng, example = stream(self.spec.seed, purpose, *position, index), self.example
            system = system_of(self.splits.draw(purpose, index, rng), backend)
            network = NETWORKS[self.architecture](Sites.of(system), example.depth, example.width)
            if not self.spec.conditioned and network.size != example.size:
                raise InvalidInputError(
                    "ensemble: one set of weights needs graphs of one shape; use network made"
                )
            return work(_Task(network, system.offset, rng, DeviceStream(backend, int(rng.integers(2**63)))))

        return list((in_parallel if launchers(backend) > 1 else map)(one, indices))

    def _first(self, learned: Tensor, task: _Task) -> Tensor:
        return conditioned_parameters(learned, task.network, self.beta) if self.spec.conditioned else learned

    def _adaptation(self, task: _Task, first: Tensor, warm: bool) -> Adaptation[Drawn]:
        samples, steps = unless_auto(self.spec.samples) or _SAMPLES, self.spec.inner_steps
        parameters, optimizer = first.detach().clone(), self.optimizer
        factors = rate_factors(task.network, parameters) if self.spec.conditioned else WARM_FACTOR

        def measure(now: Tensor) -> Drawn:
            stop_point()
            return variational(task.network, now.clone(), self.beta, samples, task.stream)

        rate = unless_auto(optimizer.learning_rate) or (
            _SGD_RATE if isinstance(optimizer, Sgd) else task.network.rate * (factors if warm else 1)
        )
        step_sizes = [rate_schedule(step, steps, warm) for step in range(steps)]
        return Adaptation(measure, parameters[None, None], optimizer, rate * first.new_ones(()), step_sizes)

    def _free_energy(self, task: _Task, drawn: Drawn) -> float:
        return task.offset + float(finite(drawn.q).mean()) / self.beta

    def update(self, step: int, progress: float) -> list[float]:
        spec = self.spec

        def learn(task: _Task) -> tuple[Tensor, float]:
            leaf = self.learned.detach().requires_grad_()
            first = self._first(leaf, task)
            adaptation = self._adaptation(task, first, warm=True)
            found = meta_gradient(
                adaptation, spec.algorithm, spec.inner_steps, full_hessian=spec.hessian == "full"
            )
            (gradient,) = torch.autograd.grad(first, leaf, found.by_start[0, 0])
            return gradient, self._free_energy(task, found.final)

        gradients, values = zip(
            *self._for_tasks(learn, Purpose.TRAINING, range(spec.tasks), step), strict=True
        )
        self.descent.update(sum(gradients[1:], gradients[0]) / spec.tasks, step, progress)
        return list(values)

    def _scores(self, weights: Tensor | None, purpose: Purpose, indices: range) -> list[Score]:
        """Without weights, the networks begin at random."""

        def score(task: _Task) -> Score:
            first = task.network.initial(task.rng) if weights is None else self._first(weights, task)
            adaptation = self._adaptation(task, first, weights is not None)
            for _ in range(self.spec.inner_steps):
                adaptation.advance()
            drawn = variational(task.network, adaptation.parameters, self.beta, _SCORED, task.stream)
            return Score(value := self._free_energy(task, drawn), value)

        return self._for_tasks(score, purpose, indices)

    def scores(self, purpose: Purpose, indices: range) -> list[Score]:
        return self._scores(self.learned, purpose, indices)

    def references(self, indices: range) -> tuple[list[Score], list[Score]]:
        random = self._scores(None, Purpose.TEST, indices)
        return random if self.earlier is None else self._scores(self.earlier, Purpose.TEST, indices), random

    def state(self) -> Arrays:
        return self.descent.state()

    def restore(self, state: Arrays) -> None:
        self.descent.restore(state)

    def start(self) -> Start:
        spec, example = self.spec, self.example
        info = StartInfo(
            conditioned=spec.conditioned,
            n=None if spec.conditioned else example.n,
            labels=None if spec.conditioned else self.splits.example.labels,
            hidden=example.width,
            algorithm=spec.algorithm,
            optimizer=self.optimizer,
            inner_steps=spec.inner_steps,
            ensemble=spec.ensemble.model_dump(mode="json"),
            parent=self.initial.stored.id if self.initial.stored else None,
            sampler=example.info(self.architecture, [self.beta], len(self.learned)),
        )
        return Start(spec.name, info, {"parameters": self.learned[None].cpu().numpy()})
