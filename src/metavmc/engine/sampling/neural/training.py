"""Adam on one network, in slices of steps that can be saved and resumed. A GPU replays each step."""

import math
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from metavmc.engine.networks.autoregressive.network import Network
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Values
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.runtime.replay import Replayed
from metavmc.engine.sampling.neural.objectives import WeightedStates, finite, likelihood, variational
from metavmc.engine.vmc.optimizers import scaled_gradient
from metavmc.spec.neural import Neural
from metavmc.spec.optimizers import Adam

WARM_FACTOR = 0.3
"""A factor on the learning rate, for a start that is already near its goal."""
_VALIDATIONS, _VALIDATED = 16, 2048
_VARIANCE_PERIOD = 16
"""Steps between two checks of `Var Q` on a GPU, where each is a wait."""


def rate_schedule(step: int, steps: int, warm: bool = False) -> float:
    """The factor on the learning rate, which falls to zero so that the weights settle.

    For a `warm` start it first rises, since Adam's first steps are full-sized, and would spoil good weights.
    """
    return (1 - step / steps) * (min(1, (step + 1) / (0.2 * steps + 1)) if warm else 1)


def thinned(samples: Values, most: int) -> Values:
    """About `most` of the samples (draw, chain, variable), taken from all chains."""
    return samples[:: 1 + samples[..., 0].numel() // most]


@dataclass(frozen=True)
class TrainingSchedule:
    beta: float
    steps: int
    rate: float | Tensor
    key: int
    warm: bool = False


@dataclass
class TrainingState:
    moments: dict[str, Tensor]
    """Adam's."""
    key: Tensor
    step: int = 0
    best: Tensor | None = None
    """The parameters with the lowest validation loss so far, if they are kept."""
    best_loss: float = math.inf


class Training(ABC):
    """A step changes `parameters` and the tensors of `state` in place, so that a GPU can replay it."""

    def __init__(
        self,
        network: Network,
        parameters: Tensor,
        schedule: TrainingSchedule,
        options: Neural,
        saved: TrainingState | None,
    ) -> None:
        self.parameters, self._threads = parameters, 1
        self._network, self._schedule, self._options = network, schedule, options
        self._stream, self._adam = DeviceStream(network.sites.backend, schedule.key), Adam()
        moments = {name: torch.zeros_like(parameters) for name in ("mean", "square")}
        self.state = saved or TrainingState(moments, self._stream.key)
        self._stream.key = self.state.key
        self._count, self._factor = parameters.new_zeros((), dtype=torch.int64), parameters.new_zeros(())
        # A cycle would keep the graph's memory until the collector runs.
        self._replayed = Replayed(partial(Training._update, weakref.proxy(self)), network.device)

    @abstractmethod
    def _measure(self) -> WeightedStates: ...

    def _prepare(self) -> None:
        """Set the step's numbers. Filling a tensor does not wait for the device."""
        self._count.fill_(self.state.step)
        self._factor.fill_(rate_schedule(self.state.step, self._schedule.steps, self._schedule.warm))

    @abstractmethod
    def _review(self) -> bool:
        """Called after each step. Tell whether to stop early."""

    def _update(self) -> None:
        gradient = self._measure().gradient()[0, 0]
        count = self._count if self._network.sites.backend.is_accelerator else self.state.step
        direction = scaled_gradient(self._adam, gradient, self.state.moments, count)
        self.parameters.sub_(direction * (self._factor * self._schedule.rate))

    def advance(self, work: float, threads: int = 1) -> bool:
        """Take steps for about this much work. Tell whether the training is over."""
        steps, self._threads = self._schedule.steps, threads
        for _ in range(
            min(steps - self.state.step, 1 + int(work / self._network.step_cost(self._options.batch)))
        ):
            self._prepare()
            self._replayed()
            self.state.step += 1
            if self._review():
                return True
        finite(self.parameters.sum())
        return self.state.step == steps


class VariationalTraining(Training):
    def __init__(
        self,
        network: Network,
        parameters: Tensor,
        schedule: TrainingSchedule,
        options: Neural,
        first_beta: float,
        saved: TrainingState | None = None,
    ) -> None:
        super().__init__(network, parameters, schedule, options, saved)
        share = 0.25 * (not schedule.warm) if options.annealing == "auto" else options.annealing
        self._first_beta, self._annealing = first_beta, share * schedule.steps
        self._beta = parameters.new_zeros((), dtype=torch.float64)
        self._q = self._beta.new_zeros(options.batch)

    def _prepare(self) -> None:
        """Beta nears its goal geometrically, and is within 1% of it when the annealing ends."""
        super()._prepare()
        left = (
            math.exp(-5 * (self.state.step + 1) / self._annealing) if self.state.step < self._annealing else 0
        )
        self._beta.fill_(self._schedule.beta - left * (self._schedule.beta - self._first_beta))

    def _measure(self) -> WeightedStates:
        parameters = self.parameters[None, None]
        drawn = variational(self._network, parameters, self._beta, len(self._q), self._stream, self._threads)
        self._q.copy_(drawn.q)
        return drawn

    def _review(self) -> bool:
        if self.state.step <= self._annealing or (
            self.state.step % _VARIANCE_PERIOD and not self._network.on_host
        ):
            return False
        return self._q.var().item() < self._options.variance_stop * self._network.n


class LikelihoodTraining(Training):
    def __init__(
        self,
        network: Network,
        parameters: Tensor,
        schedule: TrainingSchedule,
        options: Neural,
        fitted: Values,
        held_out: Values,
        saved: TrainingState | None = None,
    ) -> None:
        """The samples are shaped (draw, chain, variable)."""
        super().__init__(network, parameters, schedule, options, saved)
        self._fitted, self._held_out = (
            samples.index_select(2, network.sites.rows - 1).flatten(0, 1)
            for samples in (fitted, thinned(held_out, _VALIDATED))
        )
        if options.keep_best and not saved:
            self.state.best, self.state.best_loss = parameters.clone(), self._validation_loss()

    def _measure(self) -> WeightedStates:
        options, stream = self._options, self._stream
        values = self._fitted.index_select(0, stream.integers(len(self._fitted), options.batch))
        settings = options.l2, options.dropout, stream, self._threads
        return likelihood(self._network, self.parameters[None, None], self._schedule.beta, values, *settings)

    def _validation_loss(self) -> float:
        proposal = Proposal(self._network, self.parameters, self._schedule.beta)
        return -float(finite(proposal.score(self._held_out, self._threads).mean()))

    def _review(self) -> bool:
        state, steps = self.state, self._schedule.steps
        if state.best is not None and (steps - state.step) % -(-steps // _VALIDATIONS) == 0:
            if (loss := self._validation_loss()) < state.best_loss:
                state.best, state.best_loss = self.parameters.clone(), loss
            if state.step == steps:
                self.parameters.copy_(state.best)
        return False
