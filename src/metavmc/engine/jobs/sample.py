"""The sampling job: a run for each problem, and the averages over them."""

from functools import partial
from itertools import takewhile

import numpy as np

from metavmc.engine.autoregressive.initial import InitialWeights
from metavmc.engine.autoregressive.run import NeuralRun
from metavmc.engine.checkpoints import Checkpoint, is_cancelled, last_checkpoint, nested, within
from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.jobs.splitting import Split, hand_over
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.problems.repeats import are_identical, digest, identical_note
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.sampling.archive import archive
from metavmc.engine.sampling.assessment import DrawAssessment as Assessment
from metavmc.engine.sampling.averages import Finished, averages, brief, ingredients
from metavmc.engine.sampling.wavefunction import Wavefunction
from metavmc.engine.stats.estimates import estimate
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.fit import FitCheck
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import SampleResult, Timing
from metavmc.spec.sampling import Sample, SampledGroup, SampledProblem
from metavmc.spec.solutions import fitting_solutions
from metavmc.spec.starts import Start

_SECONDS_PER_DRAWN_SITE = 2e-8
_FEW_PROBLEMS = 8
_ROWS = 1000
"""After so many steps the curve thins out, so that its length grows with the logarithm of the work."""


class _Sampling:
    """With several threads, several problems run at once. Nothing in a run depends on its company."""

    def __init__(self, spec: Sample, job: Running) -> None:
        self.spec, self.job = spec, job
        self.entries = job.resolver.entries(spec.named, spec.seed)
        self.wavefunction = Wavefunction(spec.state, job.context, job.backend) if spec.state else None
        sizes = FitCheck(job.context.load_problem, lambda ref: job.context.load_initialization(ref)[0])
        self.kept = spec.kept(self.wavefunction.n) if self.wavefunction else sizes.kept_samples(spec)
        self.running: dict[int, NeuralRun] = {}
        self.initial = InitialWeights.of(job.context, spec.neural.initialization if spec.neural else "random")
        self.start: Start | None = None
        self.finished: dict[int, Finished] = {}
        self.digests: dict[int, str] = {}
        self.start_notes: set[str] = set()
        """On how `initial_states` lined up."""
        self.step, self.fraction = 0, 0.0
        self.split = Split(spec, job, spec.count, self._rough_seconds)
        self.own = range(self.split.part.first, self.split.part.end)

    def _rough_seconds(self) -> float:
        spec = self.spec
        draws = spec.width * spec.draws * len(spec.betas or [0])
        return spec.count * (0.01 + _SECONDS_PER_DRAWN_SITE * draws * self.entries[-1].load().n)

    @property
    def own_part_is_done(self) -> bool:
        return len(self.finished) >= len(self.own)

    def _open(self, index: int, saved: Checkpoint | None = None) -> None:
        system = self.wavefunction or system_of(self.entries[index].load(), self.job.backend)
        streams = partial(stream, self.spec.seed, Purpose.SAMPLING, index)
        self.running[index] = NeuralRun(self.spec, system, streams, self.kept, self.initial, saved)

    def advance(self) -> None:
        threads, opened = launchers(self.job.backend), len(self.running) + len(self.finished)
        with self.job.stage("burn_in"):
            for index in self.own[opened : opened + max(0, threads - len(self.running))]:
                self._open(index)
        runs = list(self.running.values())
        stage = "train" if runs[0].is_training else "sample" if runs[0].is_drawing else "burn_in"
        with self.job.stage(stage):
            list(in_parallel(lambda run: run.advance(threads if len(runs) == 1 else 1), runs))
        self._report(stage, runs[0])
        for index, run in list(self.running.items()):
            if run.assessment:
                self.close(index, run.assessment)

    def _report(self, stage: str, run: NeuralRun) -> None:
        """The curve is the chains' mean energy at the lowest temperature."""
        done = len(self.finished) + sum(each.fraction for each in self.running.values())
        self.step, self.fraction = self.step + 1, max(self.fraction, done / len(self.own))
        metrics = []
        if self.step % (self.step // _ROWS + 1) == 0:
            energies = run.system.offset + fetch(run.system.energies(run.coldest_states)).ravel()
            metrics.append(Metric(step=self.step, stage=stage, **dict(estimate(energies))))
        self.job.context.report(Progress(stage=stage, fraction=self.fraction, step=self.step), metrics)

    def close(self, index: int, assessment: Assessment) -> None:
        run = self.running.pop(index)
        self.start = run.start()
        if self.spec.count > 1:
            self.digests[index] = self.entries[index].id or digest(run.system.problem)
        if isinstance(given := self.spec.initial_states, list):
            self.start_notes.update(fitting_solutions("initial_states", given, run.system.problem)[1])
        measured = [assessment.measured[place] for place in np.argsort(np.argsort(self.spec.betas or [0]))]
        temperatures = [one.temperature for one in measured]
        problem = SampledProblem(
            id=self.entries[index].id if self.entries else None,
            type=run.system.problem.type,
            n=run.system.n,
            labels=run.system.problem.labels,
            source=run.system.problem.source,
            plan=run.plan(),
            temperatures=temperatures if self.spec.count == 1 else list(map(brief, temperatures)),
        )
        with self.job.stage("store"):
            self.finished[index] = Finished(problem, run.samples() | ingredients(measured))

    def snapshot(self) -> Checkpoint:
        runs = {index: run.checkpoint() for index, run in self.running.items()}
        arrays = {
            f"{name} {index}": each.arrays[name]
            for index, each in self.finished.items()
            for name in each.arrays
        }
        for index, saved in runs.items():
            arrays |= nested(str(index), saved.arrays)
        state = {
            "running": {index: saved.state for index, saved in runs.items()},
            "finished": {
                index: [each.problem.model_dump(exclude_defaults=True), list(each.arrays)]
                for index, each in self.finished.items()
            },
            "digests": self.digests,
            "start_notes": sorted(self.start_notes),
            "progress": [self.step, self.fraction],
            "timing": self.job.timing().model_dump(),
        }
        return Checkpoint(state, arrays)

    def restore(self, saved: Checkpoint) -> None:
        self.job.resume(Timing(**saved.state["timing"]))
        self.step, self.fraction = saved.state["progress"]
        self.add_finished(saved)
        for index, state in saved.state["running"].items():
            self._open(int(index), Checkpoint(state, within(index, saved.arrays)))

    def add_finished(self, saved: Checkpoint) -> None:
        self.digests |= {int(index): each for index, each in saved.state.get("digests", {}).items()}
        self.start_notes.update(saved.state.get("start_notes", ()))
        for index, (problem, names) in saved.state["finished"].items():
            arrays = {name: saved.arrays[f"{name} {index}"] for name in names}
            self.finished[int(index)] = Finished(SampledProblem(**problem), arrays)

    def outcome(self) -> Outcome:
        """After a cancel, one problem gives the draws that it has, and many give the first that finished."""
        spec, numbers = self.spec, self.own if self.spec.part else range(self.spec.count)
        cancelled = len(self.finished) < len(numbers)
        if spec.count == 1 and (run := self.running.get(0)) and run.is_drawing and run.recording.drawn > 1:
            self.close(0, run.assess())
        finished = [self.finished[index] for index in takewhile(self.finished.__contains__, numbers)]
        groups, first = [], 0
        for entry in () if spec.part else spec.problems or ():
            if isinstance(entry, Draws) and (members := finished[first : first + entry.count]):
                identical = are_identical(self.digests, range(first, first + len(members)))
                place = {"first": first, "count": len(members), "identical": identical}
                groups.append(SampledGroup(**place, temperatures=averages(members, first)))
            first += count_of(entry)
        if not cancelled:
            self.job.context.pinned(
                "plan", lambda: finished[0].problem.plan.model_dump(include={"method", "burn_in", "thin"})
            )
        artifacts = {}
        if finished and not spec.part and self.kept != "nothing":
            with self.job.stage("store"):
                artifacts["samples.npz"] = archive(spec, finished)
        temperatures = averages(finished, numbers.start)
        result = SampleResult(
            **self.job.result_fields("cancelled" if cancelled else "completed"),
            converged=bool(temperatures) and all(each.converged for each in temperatures),
            temperatures=temperatures,
            problems=[each.problem for each in finished],
            groups=groups,
            notes=self._notes(finished, groups),
        )
        if spec.part:
            return hand_over(result, self.snapshot())
        return Outcome(result, artifacts, None if cancelled else self.start)

    def _notes(self, finished: list[Finished], groups: list[SampledGroup]) -> list[str]:
        notes, first = sorted(self.start_notes), self.own.start
        if self.spec.keep == "auto" and self.kept != "states":
            notes.append(f"Of the samples, the job kept {self.kept}. Set `keep` to have more.")
        if are_identical(self.digests, range(first, first + len(finished))):
            notes.append(identical_note(first, len(finished)))
        else:
            notes += [identical_note(group.first, group.count) for group in groups if group.identical]
            if 1 < len(finished) < _FEW_PROBLEMS:
                notes.append(f"Error bars over only {len(finished)} problems are rough.")
        if self.spec.betas and any(each.problem.temperatures[0].entropy is None for each in finished):
            notes.append(
                "The free energy and the entropy need method parallel_tempering, with a ladder from beta = 0."
            )
        return notes


def run(spec: Sample, job: Running) -> Outcome:
    sampling = _Sampling(spec, job)
    if saved := last_checkpoint(job.context):
        sampling.restore(saved)
    else:
        sampling.split.queue_children()
    del saved
    while not sampling.own_part_is_done and not is_cancelled(job.context, sampling.snapshot):
        sampling.advance()
    if sampling.split.has_children and sampling.own_part_is_done:
        job.context.save_checkpoint(sampling.snapshot().to_bytes())
        for handed in sampling.split.gather():
            sampling.add_finished(handed)
    return sampling.outcome()
