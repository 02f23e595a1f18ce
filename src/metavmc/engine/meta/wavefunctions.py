"""Meta-training a start for wavefunctions."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from numpy.random import Generator

from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.meta.learner import Learner
from metavmc.engine.meta.outer_loop import OuterLoop
from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.stored import fallback_start, load_start, random_start
from metavmc.engine.meta.trials import Score, Trial
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import model_of
from metavmc.engine.quantum.conditioned import ConditionedQuantumStart
from metavmc.engine.quantum.starts import FixedQuantumStart
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.stats.estimates import estimate
from metavmc.engine.vmc.chains import Task
from metavmc.engine.vmc.fixed_start import FixedStart
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.start import RandomStart, Starter
from metavmc.errors import DivergedError
from metavmc.spec.jobs import MetaTrain, unless_auto
from metavmc.spec.optimizers import Sgd
from metavmc.spec.starts import BUILTIN, NOT_STORED, Scores, Start, StartInfo

_TILT = 3 * rbm.START_SPREAD


class WavefunctionLoop(OuterLoop):
    def __init__(self, spec: MetaTrain, job: JobResources) -> None:
        self.spec, self.job = spec, job
        self.splits = Splits.of(spec, job.resolver)
        self.example, self.quantum = self.splits.example, self.splits.example.type == "pauli"
        plain = Sgd() if spec.algorithm == "maml" else random_start(self.example).optimizer
        self.optimizer = unless_auto(spec.optimizer) or plain
        samples, hidden = unless_auto(spec.samples), unless_auto(spec.hidden)
        self.trial = Trial(spec.inner_steps, samples, job.backend, hidden, self.optimizer)
        self.parent, start = self._first_quantum_start() if self.quantum else self._first_start()
        self.task = self.trial.task(start, model_of(self.example), stream(spec.seed, Purpose.META_START))
        self.learner = Learner(spec, start, self.task, self.trial)
        super().__init__(spec, job, self.learner)

    def _first_start(self) -> tuple[str | None, LearnedStart]:
        spec, context, n = self.spec, self.job.context, self.example.n
        ref, parent = spec.initialization, None
        if ref == "auto":
            ref = str(context.pinned("initialization", lambda: context.load_initialization(BUILTIN)[0].id))
        if ref != "random":
            parent = load_start(context, ref)[1]
        if parent and (spec.conditioned or spec.initialization != "auto"):
            return ref, parent
        if spec.conditioned:
            return None, ConditionedStart()
        hidden, rng = RandomStart().hidden(n, self.trial.hidden), stream(spec.seed, Purpose.META_START)
        require_memory(32 * n * hidden, "lower `hidden`")
        matrix = rbm.random_parameters(n, hidden, rng)
        if parent:
            # From noise alone, training settles in whichever of the base problem's valleys comes first.
            pattern = parent.parameters(Task.of(SpinModel.of(self.example), 1, rng))
            matrix[:, :2] += _TILT * pattern / pattern.abs().max()
        return ref if parent else None, FixedStart(matrix, self.example.labels)

    def _first_quantum_start(self) -> tuple[str | None, LearnedStart]:
        spec = self.spec
        if spec.initialization not in NOT_STORED:
            return spec.initialization, load_start(self.job.context, spec.initialization)[1]
        start = (
            random_start(self.example) if spec.initialization == "random" else fallback_start(self.example)[1]
        )
        task = self.trial.task(start, model_of(self.example), stream(spec.seed, Purpose.META_START))
        if spec.conditioned:
            return None, ConditionedQuantumStart(layers=-(-task.hidden // self.example.n))
        require_memory(task.memory(2), "lower `hidden`")
        return None, FixedQuantumStart(start.parameters(task), self.example.labels)

    def _problems(
        self, purpose: Purpose, count: int, *position: int
    ) -> Iterator[tuple[SpinModel, Generator]]:
        for index in range(count):
            rng = stream(self.spec.seed, purpose, *position, index)
            yield model_of(self.splits.draw(purpose, index, rng)), rng

    def _scores(self, start: Starter, purpose: Purpose) -> list[Score]:
        count = self.splits.count(purpose, self.spec.validation_tasks)
        if (scores := self.trial.scores(start, self._problems(purpose, count))) is None:
            raise DivergedError(
                f"the inner steps overflowed at outer step {self.step}; lower optimizer.learning_rate"
            )
        return scores

    def validation(self) -> tuple[float, float]:
        scores = self._scores(self.learner.start, Purpose.VALIDATION)
        return fmean(score.energy for score in scores), fmean(score.value.mean for score in scores)

    def outer_step(self) -> list[float]:
        start, problems = self.learner.start, self._problems(Purpose.TRAINING, self.spec.tasks, self.step)
        return self.learner.step((self.trial.task(start, *problem) for problem in problems), self.step)

    def finish(self) -> Start:
        spec, start = self.spec, self.learner.start
        tests = [self._scores(starter, Purpose.TEST) for starter in (start, random_start(self.example))]
        learned, random = (np.array([score.value.mean for score in scores]) for scores in tests)
        signs = [1 if score.maximise else -1 for score in tests[0]]
        scores = Scores(
            learned=estimate(learned),
            random=estimate(random),
            gain=estimate(signs * (learned - random)),
            problems=len(signs),
            unseen=self.splits.unseen,
        )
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
            scores=scores,
        )
        return Start(spec.name, info, start.weights())
