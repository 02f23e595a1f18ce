"""The sampling job: a run for each problem, and the averages over them."""

from contextlib import nullcontext, suppress
from functools import cached_property, partial

import numpy as np

from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.problems.repeats import are_identical, digest, identical_note
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import Stopped
from metavmc.engine.runtime.checkpoints import Checkpoint, nested, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.engine.runtime.splitting import Split, hand_over
from metavmc.engine.sampling.archive import archive
from metavmc.engine.sampling.assessment import DrawAssessment as Assessment
from metavmc.engine.sampling.averages import Finished, averages, brief, ingredients
from metavmc.engine.sampling.neural.run import NeuralRun
from metavmc.engine.sampling.wavefunction import Wavefunction, load_network
from metavmc.engine.stats.estimates import estimate
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.fit import FitCheck
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import SampleResult, StopReason
from metavmc.spec.sampling import Kept, Sample, SampledGroup, SampledProblem
from metavmc.spec.solutions import fitting_solutions
from metavmc.spec.starts import Start

_SECONDS_PER_DRAWN_SITE = 2e-8
_FEW_PROBLEMS = 8
_ROWS = 1000
"""After so many steps the curve thins out, so that its length grows with the logarithm of the work."""


class Sampling(Solver):
    """With several threads, several problems run at once. Nothing in a run depends on its company."""

    def __init__(self, spec: Sample, job: JobResources) -> None:
        self.spec, self.job, self.budget = spec, job, job.budget
        self.entries = job.resolver.entries(spec.named, spec.seed)
        self.running: dict[int, NeuralRun] = {}
        self.initial = InitialWeights.of(job.context, spec.neural.initialization if spec.neural else "random")
        self.start: Start | None = None
        self.finished: dict[int, Finished] = {}
        self.digests: dict[int, str] = {}
        self.start_notes: set[str] = set()
        """On how `initial_states` lined up."""
        self.step, self.fraction = 0, 0.0
        self.split = Split(spec, job.budget, job.backend.device.type, spec.count, self._rough_seconds)
        self.own = range(self.split.part.first, self.split.part.end)

    @cached_property
    def wavefunction(self) -> Wavefunction | None:
        """Checkpoints keep its weights, since the job that tuned them may go on and replace them."""
        state = self.spec.state
        return Wavefunction(load_network(state, self.job.context), self.job.backend) if state else None

    @cached_property
    def kept(self) -> Kept:
        if self.wavefunction:
            return self.spec.kept(self.wavefunction.n)
        context = self.job.context
        sizes = FitCheck(context.load_problem, lambda ref: context.load_initialization(ref)[0])
        return sizes.kept_samples(self.spec)

    def _rough_seconds(self) -> float:
        spec = self.spec
        draws = spec.width * spec.draws * len(spec.betas or [0])
        return spec.count * (0.01 + _SECONDS_PER_DRAWN_SITE * draws * self.entries[-1].load().n)

    def _open(self, index: int, saved: Checkpoint | None = None) -> None:
        system = self.wavefunction or system_of(self.entries[index].load(), self.job.backend)
        streams = partial(stream, self.spec.seed, Purpose.SAMPLING, index)
        self.running[index] = NeuralRun(self.spec, system, streams, self.kept, self.initial, saved)

    def steps(self) -> Steps:
        while len(self.finished) < len(self.own):
            yield
            threads, opened = launchers(self.job.backend), len(self.running) + len(self.finished)
            with self.budget.stage("burn_in"), self.budget.stoppable():
                for index in self.own[opened : opened + max(0, threads - len(self.running))]:
                    self._open(index)
            runs = list(self.running.values())
            stage = "train" if runs[0].is_training else "sample" if runs[0].is_drawing else "burn_in"
            with self.budget.stage(stage):
                advance = partial(self._advance, threads=threads if len(runs) == 1 else 1)
                advanced = list(in_parallel(advance, runs))
            if all(advanced):
                self._report(stage, runs[0])
            for index, run in list(self.running.items()):
                if run.assessment:
                    self.close(index, run.assessment)

    def _advance(self, run: NeuralRun, threads: int) -> bool:
        """False if the run was stopped. It has then undone its step, and the job ends at the next pause."""
        with suppress(Stopped), self.budget.stoppable() if run.has_long_steps else nullcontext():
            run.advance(threads)
            return True
        return False

    def _report(self, stage: str, run: NeuralRun) -> None:
        """The curve is the mean energy at the lowest temperature: of 16 chains, if all would take long."""
        done = len(self.finished) + sum(each.fraction for each in self.running.values())
        self.step, self.fraction = self.step + 1, max(self.fraction, done / len(self.own))
        metrics = []
        if self.step % (self.step // _ROWS + 1) == 0:
            states = run.coldest_states[:1] if run.has_long_steps else run.coldest_states
            energies = run.system.offset + fetch(run.system.energies(states)).ravel()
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
            index=index,
            id=self.entries[index].id if self.entries else None,
            type=run.system.problem.type,
            n=run.system.n,
            labels=run.system.problem.labels,
            source=run.system.problem.source,
            plan=run.plan(),
            temperatures=temperatures if self.spec.count == 1 else list(map(brief, temperatures)),
        )
        with self.budget.stage("store"):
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
        if self.wavefunction:
            arrays |= nested("network", self.wavefunction.tensors)
        state = {
            "running": {index: saved.state for index, saved in runs.items()},
            "finished": {
                index: [each.problem.model_dump(exclude_defaults=True), list(each.arrays)]
                for index, each in self.finished.items()
            },
            "digests": self.digests,
            "start_notes": sorted(self.start_notes),
            "progress": [self.step, self.fraction],
        }
        return Checkpoint(state, arrays)

    def restore(self, saved: Checkpoint) -> None:
        if network := within("network", saved.arrays):
            self.wavefunction = Wavefunction(network, self.job.backend)
        self.step, self.fraction = saved.state["progress"]
        self.absorb(saved)
        for index, state in saved.state["running"].items():
            self._open(int(index), Checkpoint(state, within(index, saved.arrays)))

    def absorb(self, part: Checkpoint) -> None:
        self.digests |= {int(index): each for index, each in part.state.get("digests", {}).items()}
        self.start_notes.update(part.state.get("start_notes", ()))
        for index, (problem, names) in part.state["finished"].items():
            arrays = {name: part.arrays[f"{name} {index}"] for name in names}
            self.finished[int(index)] = Finished(SampledProblem(**problem | {"index": int(index)}), arrays)

    def best(self) -> SampleResult | None:
        return self._result("running") if self.finished else None

    def outcome(self, cancelled: bool) -> Outcome:
        """After a cancel, one problem gives the draws that it has, and many give those that finished."""
        spec = self.spec
        cancelled = len(self.finished) < (len(self.own) if spec.part else spec.count)  # Or it came too late.
        if spec.count == 1 and (run := self.running.get(0)) and run.is_drawing and run.recording.drawn > 1:
            self.close(0, run.assess())
        finished = list(self._finished_among(range(spec.count)).values())
        if not cancelled:
            self.job.context.pinned(
                "plan", lambda: finished[0].problem.plan.model_dump(include={"method", "burn_in", "thin"})
            )
        artifacts = {}
        if finished and not spec.part and self.kept != "nothing":
            with self.budget.stage("store"):
                artifacts["samples.npz"] = archive(spec, finished)
        result = self._result("cancelled" if cancelled else "completed")
        if spec.part:
            return hand_over(result, self.snapshot())
        return Outcome(result, artifacts, None if cancelled else self.start)

    def _finished_among(self, indices: range) -> dict[int, Finished]:
        return {index: self.finished[index] for index in indices if index in self.finished}

    def _result(self, stop_reason: StopReason) -> SampleResult:
        finished, groups, first = self._finished_among(range(self.spec.count)), [], 0
        for entry in () if self.spec.part else self.spec.problems or ():
            members = self._finished_among(range(first, first + count_of(entry)))
            if isinstance(entry, Draws) and members:
                identical = are_identical(self.digests, members)
                place = {"first": first, "count": len(members), "identical": identical}
                groups.append(SampledGroup(**place, temperatures=averages(members)))
            first += count_of(entry)
        temperatures = averages(finished)
        return SampleResult(
            **self.job.result_fields(stop_reason),
            converged=bool(temperatures) and all(each.converged for each in temperatures),
            temperatures=temperatures,
            problems=[each.problem for each in finished.values()],
            groups=groups,
            notes=self._notes(finished, groups),
        )

    def _notes(self, finished: dict[int, Finished], groups: list[SampledGroup]) -> list[str]:
        notes = sorted(self.start_notes)
        if self.spec.keep == "auto" and self.kept != "states":
            notes.append(f"Of the samples, the job kept {self.kept}. Set `keep` to have more.")
        if are_identical(self.digests, finished):
            notes.append(identical_note(min(finished), len(finished)))
        else:
            notes += [identical_note(group.first, group.count) for group in groups if group.identical]
            if 1 < len(finished) < _FEW_PROBLEMS:
                notes.append(f"Error bars over only {len(finished)} problems are rough.")
        if self.spec.betas and any(
            each.problem.temperatures[0].entropy is None for each in finished.values()
        ):
            notes.append(
                "The free energy and the entropy need method parallel_tempering, with a ladder from beta = 0."
            )
        return notes
