"""A run whose chains may take neural moves: because the job asks for them, or because they pay."""

from collections.abc import Callable

from numpy.random import Generator

from metavmc.engine.autoregressive.moves import NeuralChains
from metavmc.engine.autoregressive.origins import Origin, digest
from metavmc.engine.autoregressive.schooling import Schooling
from metavmc.engine.checkpoints import Checkpoint, nested, within
from metavmc.engine.kernels.replica_numba import Reals, States
from metavmc.engine.sampling.chains import Chains, Sampler
from metavmc.engine.sampling.run import Course, Run
from metavmc.engine.sampling.systems import System
from metavmc.spec.neural import NEURAL_METHODS
from metavmc.spec.optimizers import Adam
from metavmc.spec.sampling import Kept, Plan, Sample
from metavmc.spec.starts import SamplerInfo, Start, StartInfo

_TRAINING = 0.6
"""The share of a run's progress that stands for training."""
_FIRST_SWEEPS = 32


class NeuralRun(Run):
    """Training comes first. The burn-in, the draws and the verdict are then those of any run."""

    def __init__(
        self,
        spec: Sample,
        system: System,
        stream: Callable[[int], Generator],
        kept: Kept,
        origin: Origin,
        saved: Checkpoint | None = None,
    ) -> None:
        self._origin = origin
        self._schooling: Schooling | None = None
        super().__init__(spec, system, stream, kept, saved)

    def _new_schooling(self) -> Schooling:
        return Schooling(
            self.spec, self.system, self._origin, self._budget, int(self._stream(4).integers(2**63))
        )

    @property
    def is_training(self) -> bool:
        return self._schooling is not None and not self._schooling.is_done

    @property
    def fraction(self) -> float:
        if self._schooling is None:
            return super().fraction
        return _TRAINING * self._schooling.fraction + (
            0 if self.is_training else (1 - _TRAINING) * super().fraction
        )

    @property
    def coldest_states(self) -> States:
        if self._schooling and self.is_training:
            return self._schooling.population.arrays["states"]
        states: States = self.sampler.states[-1]
        return states

    def _begin(self) -> None:
        if self.spec.method in NEURAL_METHODS and self._schooling is None:
            self._schooling = self._new_schooling()
        else:
            super()._begin()

    def advance(self, threads: int = 1) -> None:
        if not (self._schooling and self.is_training):
            super().advance(threads)
            return
        self._schooling.advance(threads)
        if self._schooling.is_done:
            self._begin()

    def _sampler(self, betas: Reals, states: States) -> Sampler:
        if (schooling := self._schooling) is None:
            return super()._sampler(betas, states)
        spec, sweeps, (key, first_key) = (
            self.spec,
            schooling.options.sweeps,
            self._stream(5).integers(2**63, size=2),
        )
        if states.ndim == 3 and not sweeps and isinstance(spec.initial_states, str):
            # No network is fitted to raw starts, which could therefore reject it for ever.
            local = Chains(self.system, betas, states, int(first_key), False, spec.update)
            local.advance(_FIRST_SWEEPS)
            states = local.states
        proposals = list(map(schooling.proposals, schooling.kept(), schooling.betas))
        return NeuralChains(
            self.system, betas, states, int(key), False, spec.update, proposals, sweeps, schooling.reports
        )

    def plan(self) -> Plan:
        if self._schooling is None:
            return super().plan()
        method = "sequential_tempering" if self._schooling.sequential else "neural"
        updates = self._course.updates * (1 + self._schooling.options.sweeps)
        return super().plan().model_copy(update={"method": method, "updates": updates})

    def start(self) -> Start | None:
        """The trained networks, if the job names them."""
        if (schooling := self._schooling) is None or (name := schooling.options.name) is None:
            return None
        network, rows, stored = schooling.networks[0], schooling.kept(), self._origin.stored
        sampler = SamplerInfo(
            network=schooling.architecture,
            depth=network.depth,
            width=network.width,
            colors=network.sites.colors,
            block_size=stored.sampler.block_size
            if stored and stored.sampler
            else schooling.options.block_size,
            betas=schooling.betas,
            size=rows.shape[1],
            target=digest(self.system.problem),
        )
        info = StartInfo(
            conditioned=False,
            n=self.system.n,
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
        if self._schooling is None:
            return super().checkpoint()
        own = self._schooling.checkpoint()
        rest = (
            Checkpoint({"course": self._course.model_dump()}, {})
            if self.is_training
            else super().checkpoint()
        )
        return Checkpoint(
            rest.state | {"schooling": own.state}, rest.arrays | nested("schooling", own.arrays)
        )

    def _restore(self, saved: Checkpoint) -> None:
        if "schooling" in saved.state:
            self._schooling = self._new_schooling()
            self._schooling.restore(Checkpoint(saved.state["schooling"], within("schooling", saved.arrays)))
        if self.is_training:
            self._course = Course(**saved.state["course"])
        else:
            super()._restore(saved)
