"""A wavefunction for a Hamiltonian, with what its tuning needs to know."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import PARTNERS
from metavmc.engine.kernels.rbm.layout import padded_sites
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.rbm_chains import RbmChains
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.quantum import Network

_RATES = {"sgd": 0.03, "adam": 0.01}
_FLATTENING = 4.8
"""Over the root of n, this is taken off the power 2. A third or so of the samples stay effective."""


@dataclass(frozen=True)
class QuantumTask:
    """See `Task`."""

    network: Wavefunction
    rng: Generator
    key: int
    blurs: bool = False
    """Whether tuning needs blurred samples, since some moves lead to very rare states."""
    flip_energy: float = 1.0
    """The energy of a usual flip. Where huge terms freeze some spins, it is that of the others."""
    last_layer_only: bool = False

    def with_form(self, **changes: Any) -> Self:
        """The same task with some fields of its network changed."""
        return replace(self, network=replace(self.network, **changes))

    @property
    def model(self) -> Hamiltonian:
        return self.network.model

    @property
    def hidden(self) -> int:
        return self.network.hidden

    @property
    def sector(self) -> int | None:
        return self.network.sector

    @property
    def kind(self) -> tuple[object, ...]:
        network = self.network
        form = network.name, network.parts, len(network.group), network.size, *network.shapes.values()
        return (
            padded_sites(self.model.n),
            *form,
            self.default_samples,
            self.only_flips,
            self.blurs,
            self.last_layer_only,
            self.flattens,
        )

    @property
    def flattens(self) -> bool:
        """Whether tuning draws from a flatter distribution. The RBM and stiff states use blur."""
        return self.network.parts == 2 and self.flip_energy == 1 and not isinstance(self.network, Rbm)

    @property
    def power(self) -> float:
        """Tuning draws from `|psi|` to this power."""
        return max(1.0, 2 - _FLATTENING / math.sqrt(self.model.n)) if self.flattens else 2.0

    @property
    def default_samples(self) -> int:
        return self.network.default_samples

    def rate(self, optimizer: Optimizer) -> float:
        if optimizer.learning_rate != "auto":
            return optimizer.learning_rate
        if optimizer.type == "sr":
            return self.network.rate
        # The energy's largest curvature grows with n, and plain descent diverges past its inverse.
        return min(_RATES["sgd"], 1 / self.model.n) if optimizer.type == "sgd" else _RATES[optimizer.type]

    def work(self, samples: int) -> int:
        return self.network.work(samples)

    def memory(self, samples: int) -> int:
        return self.network.memory(samples)

    def chains(self, batch: Sequence[Self], samples: int, backend: Backend) -> QuantumChains:
        return (RbmChains if isinstance(self.network, Rbm) else QuantumChains)(batch, samples, backend)

    @property
    def rules(self) -> tuple[bool, bool, bool, bool]:
        """The moves that keep the sector and reach all of it. See `kernels.pauli.reference`."""
        relations, free = self.model.operators.relations, self.sector is None
        exchanges = self.model.n > 1 and (not free or bool(relations.any()))
        return self.network.keeps_mirror, free, exchanges, bool((relations > 0).any())

    @cached_property
    def only_flips(self) -> bool:
        """Whether the sweep of classical problems serves, which is faster."""
        return self.network.parts == 1 and self.rules == (True, True, False, False)

    @cached_property
    def partners(self) -> NDArray[np.int32]:
        """For each site, those with which the Hamiltonian swaps it most strongly."""
        table = np.tile(np.arange(padded_sites(self.model.n), dtype=np.int32)[:, None], PARTNERS)
        pairs = self.model.operators.where(self.model.operators.relations != 0)
        if len(pairs.entries):
            sites, others = pairs.entries[:, :2].T.ravel(), pairs.entries[:, 1::-1].T.ravel()
            order = np.lexsort((-np.tile(np.abs(pairs.amplitudes), 2), sites))
            present, firsts, counts = np.unique(sites[order], return_index=True, return_counts=True)
            table[present] = others[order][firsts[:, None] + np.arange(PARTNERS) % counts[:, None]]
        return table

    def description(self) -> Network:
        network = self.network
        return Network(
            name=network.name,
            type="module" if network.name == "module" else "real" if network.parts == 1 else "complex",
            hidden=network.hidden or None,
            parameters=network.size,
            spin_flip=network.spin_flip,
            translations=len(network.group),
            moves=list(compress(("mirror", "flip", "exchange", "pair"), self.rules)),
        )

    def stored(self, parameters: Tensor) -> Arrays:
        """The tensors of this network, as `states` describes them."""
        network, axes = self.network, self.model.basis.axes
        tensors = network.tensors(parameters)
        if np.any(axes != np.eye(3)):
            tensors["axes"] = np.ascontiguousarray(axes)
        return tensors | ({network.conserved: np.array([self.sector])} if network.conserved else {})
