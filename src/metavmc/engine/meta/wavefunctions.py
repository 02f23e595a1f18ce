"""Meta-training a start for wavefunctions."""

from collections.abc import Iterator

from numpy.random import Generator

from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.meta.learner import Learner
from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.meta.task_family import Score
from metavmc.engine.meta.trials import Trial
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import model_of
from metavmc.engine.quantum.conditioned import ConditionedQuantumStart
from metavmc.engine.quantum.starts import FixedQuantumStart
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.engine.vmc.fixed_start import FixedStart
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.start import RandomStart, Starter
from metavmc.spec.jobs import MetaTrain, unless_auto
from metavmc.spec.optimizers import Sgd
from metavmc.spec.starts import BUILTIN, NOT_STORED, Start, StartInfo

_TILT = 3 * rbm.START_SPREAD


class RbmFamily:
    """The task family of RBMs, on classical or on `pauli` problems."""

    def __init__(self, spec: MetaTrain, splits: Splits, job: JobResources) -> None:
        self.spec, self.splits, self.job = spec, splits, job
        self.example, self.quantum = self.splits.example, self.splits.example.type == "pauli"
        plain = Sgd() if spec.algorithm == "maml" else random_start(self.example).optimizer
        self.optimizer = unless_auto(spec.optimizer) or plain
        samples, hidden = unless_auto(spec.samples), unless_auto(spec.hidden)
        self.trial = Trial(spec.inner_steps, samples, job.backend, hidden, self.optimizer)
        self.parent, start = self._first_quantum_start() if self.quantum else self._first_start()
        self.task = self.trial.task(start, model_of(self.example), stream(spec.seed, Purpose.META_START))
        self.learner = Learner(spec, start, self.task, self.trial)

    def _stored(self, ref: str) -> LearnedStart:
        start = load_start(self.job.context, ref)[1]
        assert isinstance(start, LearnedStart)
        return start

    def _first_start(self) -> tuple[str | None, LearnedStart]:
        spec, context, n = self.spec, self.job.context, self.example.n
        ref, parent = spec.initialization, None
        if ref == "auto":
            ref = str(context.pinned("initialization", lambda: context.load_initialization(BUILTIN)[0].id))
        if ref != "random":
            parent = self._stored(ref)
        if parent and (spec.conditioned or spec.initialization != "auto"):
            return ref, parent
        if spec.conditioned:
            return None, ConditionedStart()
        hidden, rng = RandomStart().hidden(n, self.trial.hidden), stream(spec.seed, Purpose.META_START)
        require_memory(32 * n * hidden, "lower `hidden`")
        matrix = rbm.random_parameters(n, hidden, rng)
        if parent:
            # From noise alone, training settles in whichever of the base problem's valleys comes first.
            pattern = parent.parameters(ClassicalTask.of(SpinModel.of(self.example), 1, rng))
            matrix[:, :2] += _TILT * pattern / pattern.abs().max()
        return ref if parent else None, FixedStart(matrix, self.example.labels)

    def _first_quantum_start(self) -> tuple[str | None, LearnedStart]:
        spec = self.spec
        if spec.initialization not in NOT_STORED:
            return spec.initialization, self._stored(spec.initialization)
        start = (
            random_start(self.example) if spec.initialization == "random" else fallback_start(self.example)[1]
        )
        task = self.trial.task(start, model_of(self.example), stream(spec.seed, Purpose.META_START))
        if spec.conditioned:
            return None, ConditionedQuantumStart(layers=-(-task.hidden // self.example.n))
        require_memory(task.memory(2), "lower `hidden`")
        return None, FixedQuantumStart(start.parameters(task), self.example.labels)

    def _problems(
        self, purpose: Purpose, indices: range, *position: int
    ) -> Iterator[tuple[SpinModel, Generator]]:
        for index in indices:
            rng = stream(self.spec.seed, purpose, *position, index)
            yield model_of(self.splits.draw(purpose, index, rng)), rng

    def _scores(self, start: Starter, purpose: Purpose, indices: range) -> list[Score]:
        return self.trial.scores(start, self._problems(purpose, indices))

    def update(self, step: int, progress: float) -> list[float]:
        start, problems = self.learner.start, self._problems(Purpose.TRAINING, range(self.spec.tasks), step)
        return self.learner.step((self.trial.task(start, *problem) for problem in problems), step, progress)

    def scores(self, purpose: Purpose, indices: range) -> list[Score]:
        return self._scores(self.learner.start, purpose, indices)

    def references(self, indices: range) -> tuple[list[Score], list[Score]]:
        ref = self.spec.initialization
        if self.quantum and ref in NOT_STORED:
            baseline = fallback_start(self.example)[1]
        else:
            baseline = load_start(self.job.context, BUILTIN if ref in NOT_STORED else ref)[1]
        return (
            self._scores(baseline, Purpose.TEST, indices),
            self._scores(random_start(self.example), Purpose.TEST, indices),
        )

    def state(self) -> Arrays:
        return self.learner.state()

    def restore(self, state: Arrays) -> None:
        self.learner.restore(state)

    def start(self) -> Start:
        spec, start = self.spec, self.learner.start
        info = StartInfo(
            conditioned=spec.conditioned,
            quantum=self.quantum,
            n=None if spec.conditioned else self.example.n,
            labels=start.labels if isinstance(start, FixedStart) else None,
            hidden=start.layers if isinstance(start, ConditionedQuantumStart) else self.task.hidden,
            algorithm=spec.algorithm,
            optimizer=self.optimizer,
            step_sizes=start.step_sizes,
            inner_steps=spec.inner_steps,
            ensemble=spec.ensemble.model_dump(mode="json"),
            parent=self.parent,
        )
        return Start(spec.name, info, start.weights())
