"""A run whose chains may take neural moves: because the job asks for them, or because they pay."""

import math
from collections.abc import Callable

import torch
from numpy.random import Generator

from metavmc.engine.kernels.arrays import Reals, States
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Replicas, Sampler
from metavmc.engine.mcmc.systems import Snapshots, System
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.networks.autoregressive.sites import Sites, states_of
from metavmc.engine.problems.repeats import digest
from metavmc.engine.runtime.checkpoints import Checkpoint, nested, within
from metavmc.engine.sampling.neural.faults import HARDEST
from metavmc.engine.sampling.neural.moves import NeuralChains
from metavmc.engine.sampling.neural.trainer import Trainer
from metavmc.engine.sampling.run import RunState, SamplingRun
from metavmc.spec.neural import NEURAL_METHODS
from metavmc.spec.optimizers import Adam
from metavmc.spec.sampling import Kept, Plan, Sample
from metavmc.spec.starts import SamplerInfo, Start, StartInfo

_TRAINING = 0.6
"""The share of a run's progress that stands for training."""
_FIRST_SWEEPS = 32
_TRAPPED = [2, 5, 10, 13]
_CHEAP_DRAWS = 0.1
"""Classical draws within this share of the budget cost less than any training, so `auto` tries none."""
_FEWEST_STEPS, _LARGEST, _MOVES = 300, 2**18, 5
_USEFUL = 0.5
"""The least acceptance for which `auto` keeps a network."""


class NeuralRun(SamplingRun):
    """Training comes first. The burn-in, the draws and the verdict are then those of any run."""

    def __init__(
        self,
        spec: Sample,
        system: System,
        stream: Callable[[int], Generator],
        kept: Kept,
        initial: InitialWeights,
        saved: Checkpoint | None = None,
    ) -> None:
        self._initial, self._tried = initial, False
        self._trainer: Trainer | None = None
        super().__init__(spec, system, stream, kept, saved)

    def _new_trainer(self) -> Trainer:
        return Trainer(
            self.spec, self.system, self._initial, self._budget, int(self._stream(4).integers(2**63))
        )

    @property
    def is_training(self) -> bool:
        return self._trainer is not None and not self._trainer.is_done

    @property
    def has_long_steps(self) -> bool:
        return not self.is_training and super().has_long_steps

    @property
    def _has_chains(self) -> bool:
        return self.spec.method == "auto" or not self.is_training

    @property
    def fraction(self) -> float:
        if self._trainer is None:
            return super().fraction
        return _TRAINING * self._trainer.fraction + (
            0 if self.is_training else (1 - _TRAINING) * super().fraction
        )

    @property
    def coldest_states(self) -> States:
        if self._trainer and self.is_training:
            return self._trainer.population.states
        states: States = self.sampler.states[-1]
        return states

    def _begin(self) -> None:
        if self._run_state.tempering:  # `auto` has given up on chains without a ladder, neural ones too.
            self._trainer = None
        if self.spec.method in NEURAL_METHODS and self._trainer is None:
            self._trainer = self._new_trainer()
        else:
            super()._begin()

    def advance(self, threads: int = 1) -> None:
        if not (self._trainer and self.is_training):
            super().advance(threads)
            return
        self._trainer.advance(threads)
        if not self._trainer.is_done:
            return
        reports = self._trainer.reports
        if self.spec.method == "auto" and any(
            each.decisive or (each.acceptance or 0) < _USEFUL for each in reports
        ):
            self._trainer = None
        else:
            self._run_state = RunState(tempering=False, updates=self._run_state.updates)
            self._begin()

    def _draw(self, references: Snapshots, thin: int) -> None:
        """Before classical draws begin, `auto` may once try a network. The draws wait meanwhile."""
        tries = not self._tried and self._may_pay(thin)
        super()._draw(references, thin)
        if tries:
            self._trainer, self._tried = self._new_trainer(), True

    def _may_pay(self, thin: int) -> bool:
        """Whether TwoBo suits the problem, and costs less with its training than the classical draws."""
        spec, system = self.spec, self.system
        if spec.state or not spec.method == spec.thin == spec.burn_in == "auto":
            return False
        if spec.draws * thin * self.sampler.cost < _CHEAP_DRAWS * self._budget:
            return False
        sites = Sites.of(system)
        if sites.colors or sites.frontier > 3 * system.n**0.5 or system.n * sites.frontier > _LARGEST:
            return False
        trainer = self._new_trainer()
        moves = _MOVES * spec.draws * len(self._betas) * trainer.networks[0].draw_cost(2 * spec.width)
        if trainer.auto_steps() < _FEWEST_STEPS or (cost := trainer.planned_cost + moves) > self._budget:
            return False
        sweeps = spec.draws * thin if self.is_drawing else self._needed_sweeps() or math.inf
        return sweeps * self.sampler.cost > cost

    def _sampler(self, betas: Reals, states: States) -> Sampler:
        if (trainer := self._trainer) is None or self.is_training:
            return super()._sampler(betas, states)
        spec, system, reports = self.spec, self.system, trainer.reports
        key, first_key = self._stream(5).integers(2**63, size=2).tolist()
        if states.ndim == 3 and spec.initial_states in ("dispersed", "random"):  # Not a checkpoint's.
            # No network is fitted to raw starts, which could therefore reject it for ever.
            local = Replicas(system, betas, states, first_key, False, spec.update)
            local.advance(_FIRST_SWEEPS)
            states = fetch(local.states)
            # Few starts land in a trap that the network neglects, so some chains begin in the worst known.
            for rung, hardest in enumerate(trainer.kept("hardest")):
                states[rung, 0][:, _TRAPPED] = states_of(system, hardest.repeat(LANES // HARDEST, 1))[
                    0, :, :HARDEST
                ]
        proposals = list(map(trainer.proposals, trainer.kept("parameters"), trainer.betas))
        return NeuralChains(system, betas, states, key, spec.update, proposals, reports[0].sweeps, reports)

    def plan(self) -> Plan:
        if self._trainer is None:
            return super().plan()
        method = "sequential_tempering" if self._trainer.sequential else "neural"
        updates = self._run_state.updates * (1 + self._trainer.reports[0].sweeps)
        return super().plan().model_copy(update={"method": method, "updates": updates})

    def start(self) -> Start | None:
        """The trained networks, if the job names them."""
        if (trainer := self._trainer) is None or (name := trainer.options.name) is None:
            return None
        network, rows, stored = (
            trainer.networks[0],
            fetch(torch.stack(trainer.kept("parameters"))),
            self._initial.stored,
        )
        sampler = SamplerInfo(
            network=trainer.architecture,
            depth=network.depth,
            width=network.width,
            colors=network.sites.colors,
            block_size=stored.sampler.block_size if stored and stored.sampler else trainer.options.block_size,
            betas=trainer.betas,
            size=rows.shape[1],
            target=digest(self.system.problem),
        )
        info = StartInfo(
            conditioned=False,
            n=self.system.n,
            labels=self.system.problem.labels,
            hidden=network.width,
            algorithm="pretrain",
            optimizer=Adam(),
            inner_steps=0,
            ensemble={
                "type": "problems",
                "problems": [each.model_dump(mode="json") for each in self.spec.named],
            },
            parent=stored.id if stored else None,
            sampler=sampler,
        )
        return Start(name, info, {"parameters": rows})

    def checkpoint(self) -> Checkpoint:
        saved = super().checkpoint() if self._has_chains else Checkpoint({}, {})
        saved.state["tried"] = self._tried
        if self._trainer:
            own = self._trainer.checkpoint()
            saved.state["trainer"] = own.state
            saved.arrays.update(nested("trainer", own.arrays))
        return saved

    def _restore(self, saved: Checkpoint) -> None:
        self._tried = saved.state["tried"]
        if "trainer" in saved.state:
            self._trainer = self._new_trainer()
            self._trainer.restore(Checkpoint(saved.state["trainer"], within("trainer", saved.arrays)))
        if self._has_chains:
            super()._restore(saved)
        else:
            self._run_state = RunState(tempering=False)
