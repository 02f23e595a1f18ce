"""A batch's inner steps and their meta-gradient, which a GPU replays as one graph."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from metavmc.engine.meta.gradients import meta_gradient
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.replay import Replayed, can_replay
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.estimators import RbmSamples, Samples
from metavmc.spec.jobs import MetaTrain

_MOST_GRAPHS = 4


class InnerResult(NamedTuple):
    by_start: Tensor
    by_step_size: Tensor
    energies: Tensor
    """Each task's mean after the inner steps."""
    is_finite: Tensor


def _learn(spec: MetaTrain, chains: Chains, unused: Adaptation[Samples]) -> InnerResult:
    def measure(parameters: Tensor) -> Samples:
        if not can_replay(chains.backend.device):  # A graph that is being captured must be completed.
            stop_point()
        samples = chains.draw(parameters)
        if spec.algorithm == "maml" and isinstance(
            samples, RbmSamples
        ):  # The next draw overwrites the spins.
            return replace(samples, spins=samples.spins.clone())
        return samples

    chains.sweeps, adaptation = 0, replace(unused, measure=measure, moments={})
    found = meta_gradient(adaptation, spec.algorithm, spec.inner_steps, full_hessian=spec.hessian == "full")
    size = torch.linalg.vector_norm(adaptation.parameters) + torch.linalg.vector_norm(found.by_start)
    energies = found.final.energies[:, : chains.samples].double().mean(1)
    return InnerResult(found.by_start, found.by_step_size, energies, size.isfinite())


class InnerLoops:
    """Each outer step has new tasks, mostly of the old shapes. They are copied into a graph's tensors."""

    def __init__(self, spec: MetaTrain) -> None:
        self._spec = spec
        self._graphs: dict[object, tuple[list[Tensor], Replayed[InnerResult]]] = {}

    def run(self, chains: Chains, adaptation: Adaptation[Samples]) -> InnerResult:
        """The result lasts until the next call."""
        learn, device = partial(_learn, self._spec, chains, adaptation), chains.backend.device
        if not can_replay(device):
            return learn()
        assert isinstance(adaptation.step_sizes, Tensor)
        inputs = [*chains.tensors(), adaptation.parameters, adaptation.base_rates, adaptation.step_sizes]
        key = chains.tasks[0].kind, *(tensor.shape for tensor in inputs)
        held, replayed = self._graphs.pop(key, (inputs, Replayed(learn, device)))
        self._graphs[key] = held, replayed  # The least recently used comes first.
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        for old, new in zip(held, inputs, strict=True):
            old.copy_(new)
        return replayed()
