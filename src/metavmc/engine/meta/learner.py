"""The outer loop of Algorithm 1: one update of a start from a batch of tasks."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from metavmc.engine.kernels.rbm.layout import padded_shape
from metavmc.engine.kernels.relaxation.cpu import CHANNELS
from metavmc.engine.meta.conditioned import depth
from metavmc.engine.meta.inner_loop import InnerLoops
from metavmc.engine.meta.trials import Trial
from metavmc.engine.runtime.checkpoints import Arrays, nested, within
from metavmc.engine.runtime.memory import in_batches, require_memory
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.optimizers import Moments, scaled_gradient
from metavmc.engine.vmc.task import Task, batches_of
from metavmc.errors import DivergedError
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.optimizers import Adam, Sgd

_CONDITIONED_RATE = 0.05
_LOG_STEP_SIZE_LIMIT = 2.0


class OuterDescent:
    """Gradient descent on one tensor. Adam's rate falls to zero over the second half of the run."""

    def __init__(self, tensor: Tensor, optimizer: Sgd | Adam, rate: float) -> None:
        self.tensor, self._optimizer, self._rate = tensor, optimizer, rate
        self._moments: Moments = {}

    @torch.no_grad()
    def update(self, gradient: Tensor, step: int, progress: float) -> None:
        decay = min(1.0, 2 * (1 - progress)) if isinstance(self._optimizer, Adam) else 1.0
        self.tensor -= self._rate * decay * scaled_gradient(self._optimizer, gradient, self._moments, step)

    def state(self) -> Arrays:
        tensors = self._moments | {"value": self.tensor}
        return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}

    @torch.no_grad()
    def restore(self, state: Arrays) -> None:
        self._moments = {
            name: torch.tensor(array, device=self.tensor.device) for name, array in state.items()
        }
        self.tensor.copy_(self._moments.pop("value"))


class Learner:
    """Trains `start` in place."""

    def __init__(self, spec: MetaTrain, start: LearnedStart, example: Task, trial: Trial) -> None:
        self._spec, self.start, self._trial = spec, start, trial
        self._inner_loops, optimizer = InnerLoops(spec), trial.optimizer or start.optimizer
        self._learns_step_sizes = start.learns_step_sizes and optimizer.learning_rate == "auto"
        inherited = start.step_sizes if start.optimizer == optimizer and self._learns_step_sizes else ()
        step_sizes = [*inherited, *[inherited[-1] if inherited else 1.0] * spec.inner_steps][
            : spec.inner_steps
        ]
        start.optimizer = optimizer
        outer = spec.outer_optimizer
        if outer == "auto":
            outer = Adam() if spec.conditioned or example.model.problem.type == "pauli" else Sgd()
        rate = (
            _CONDITIONED_RATE if spec.conditioned and outer.learning_rate == "auto" else example.rate(outer)
        )
        self._descents = {
            "start": OuterDescent(start.trainable.requires_grad_(), outer, rate),
            "step_sizes": OuterDescent(torch.tensor(step_sizes).log(), Adam(), _CONDITIONED_RATE),
        }
        self._apply_step_sizes()

    def _apply_step_sizes(self) -> None:
        logs = self._descents["step_sizes"].tensor.clamp_(-_LOG_STEP_SIZE_LIMIT, _LOG_STEP_SIZE_LIMIT)
        self.start.step_sizes = logs.exp().tolist() if self._learns_step_sizes else []

    def _memory(self, task: Task) -> int:
        spec, (sites, units), samples = (
            self._spec,
            padded_shape(task.model.n, task.hidden),
            self._trial.samples_of(task),
        )
        per_step = sites * units + (spec.algorithm == "maml") * (sites + units) * samples
        tape = spec.conditioned * depth(sites) * sites * 2 * CHANNELS
        needed = task.memory(samples) + 4 * (spec.inner_steps * per_step + tape)
        require_memory(
            needed,
            "train on smaller problems, or lower `hidden`, `samples` or `inner_steps`",
            self._trial.backend.device,
        )
        return needed

    def step(self, tasks: Iterable[Task], step: int, progress: float) -> list[float]:
        """Take the outer step with this index. Give each task's mean objective after its inner steps."""
        self.start.trainable.grad = None
        values: list[float] = []
        by_step_size = torch.zeros(self._spec.inner_steps)
        for group in in_batches(tasks, self._memory, self._trial.backend.batch_bytes):
            for positions in batches_of(group):
                by_step_size += self._accumulate([group[position] for position in positions], values, step)
        assert self.start.trainable.grad is not None
        self._descents["start"].update(self.start.trainable.grad / len(values), step, progress)
        if not torch.linalg.vector_norm(self.start.trainable).isfinite():
            raise DivergedError(
                f"the start overflowed at outer step {step + 1}; lower outer_optimizer.learning_rate"
            )
        self._descents["step_sizes"].update(by_step_size / len(values), step, progress)
        self._apply_step_sizes()
        return values

    def _accumulate(self, tasks: Sequence[Task], values: list[float], step: int) -> Tensor:
        chains = tasks[0].chains(tasks, self._trial.samples_of(tasks[0]), self._trial.backend)
        first, adaptation = self.start.begin(chains, chains.draw)
        by_start, by_step_size, energies, is_finite = self._inner_loops.run(chains, adaptation)
        if not is_finite:
            raise DivergedError(
                f"the inner steps overflowed at outer step {step + 1}; lower optimizer.learning_rate"
            )
        first.backward(by_start)  # type: ignore[no-untyped-call]
        values += [
            task.model.offset + task.model.unit * energy
            for task, energy in zip(tasks, energies.tolist(), strict=True)
        ]
        return by_step_size.cpu()

    def state(self) -> Arrays:
        parts = [nested(name, descent.state()) for name, descent in self._descents.items()]
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, state: Arrays) -> None:
        for name, descent in self._descents.items():
            descent.restore(within(name, state))
        self._apply_step_sizes()
