"""The sampling job: a run for each problem, and the averages over them."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from numpy.random import Generator

from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.problems.repeats import are_identical, digest, identical_note
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import Stopped
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, from_checkpoint, to_checkpoint, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.engine.runtime.splitting import Split, hand_over
from metavmc.engine.sampling import old_checkpoints
from metavmc.engine.sampling.archive import archive, kept_samples, users_order
from metavmc.engine.sampling.averages import FinishedRun, averages, averaging_arrays, without_details
from metavmc.engine.sampling.measurement import TemperatureResult
from metavmc.engine.sampling.run import SYMMETRY_STREAM, RunState, SamplingRun
from metavmc.engine.sampling.wavefunction import TunedSystem, load_network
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


@dataclass
class SamplingState:
    running: dict[int, RunState] = field(default_factory=dict)
    finished: dict[int, FinishedRun] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)
    """Hashes of the finished problems, to tell if they are all the same."""
    notes: set[str] = field(default_factory=set)
    network: Arrays | None = None
    """The wavefunction to draw from. It is kept, since the job that tuned it may go on and replace it."""
    step: int = 0
    fraction: float = 0.0


class Sampling(Solver):
    """With several threads, several problems run at once. No run depends on the others."""

    def __init__(self, spec: Sample, job: JobResources) -> None:
        self.spec, self.job, self.budget, self.state = spec, job, job.budget, SamplingState()
        self.entries = job.resolver.entries(spec.named, spec.seed)
        self.running: dict[int, SamplingRun] = {}
        self.initial = InitialWeights.of(job.context, spec.neural.initialization if spec.neural else "random")
        self.start: Start | None = None
        self.split = Split(spec, job.budget, job.backend.device, spec.count, self._rough_seconds)
        self.part = range(self.split.part.first, self.split.part.end)

    @cached_property
    def wavefunction(self) -> TunedSystem | None:
        if not self.spec.state:
            return None
        self.state.network = self.state.network or load_network(self.spec.state, self.job.context)
        return TunedSystem(self.state.network, self.job.backend)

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

    def _streams(self, index: int) -> Callable[[int], Generator]:
        return partial(stream, self.spec.seed, Purpose.SAMPLING, index)

    def _start_run(self, index: int, saved: RunState | None = None) -> None:
        system = self.wavefunction or system_of(self.entries[index].load(), self.job.backend)
        keeps_states = self.kept == "states"
        self.running[index] = SamplingRun(
            self.spec, system, self._streams(index), keeps_states, self.initial, saved
        )

    def steps(self) -> Steps:
        finished = self.state.finished
        while len(finished) < len(self.part):
            yield
            threads, started = launchers(self.job.backend), len(self.running) + len(finished)
            with self.budget.stage("burn_in"), self.budget.stoppable():
                for index in self.part[started : started + max(0, threads - len(self.running))]:
                    self._start_run(index)
            runs = list(self.running.values())
            with self.budget.stage(stage := runs[0].stage):
                advance = partial(self._advance, threads=threads if len(runs) == 1 else 1)
                advanced = list(in_parallel(advance, runs))
            if all(advanced):
                self._report(stage, runs[0])
            for index, run in list(self.running.items()):
                if run.results:
                    self._finish_run(index, run.results)

    def _advance(self, run: SamplingRun, threads: int) -> bool:
        """False if the run was stopped. It has then undone its step, and the job ends at the next pause."""
        with suppress(Stopped), self.budget.stoppable() if run.has_long_steps else nullcontext():
            run.advance(threads)
            return True
        return False

    def _report(self, stage: str, run: SamplingRun) -> None:
        """The curve is the mean energy at the lowest temperature: of 16 chains, if all would take long."""
        state, metrics = self.state, []
        done = len(state.finished) + sum(each.fraction for each in self.running.values())
        state.step, state.fraction = state.step + 1, max(state.fraction, done / len(self.part))
        if state.step % (state.step // _ROWS + 1) == 0:
            states = run.coldest_states[:1] if run.has_long_steps else run.coldest_states
            energies = run.system.offset + fetch(run.system.energies(states)).ravel()
            metrics.append(Metric(step=state.step, stage=stage, **dict(estimate(energies))))
        self.job.context.report(Progress(stage=stage, fraction=state.fraction, step=state.step), metrics)

    def _finish_run(self, index: int, results: list[TemperatureResult]) -> None:
        spec, state, run = self.spec, self.state, self.running.pop(index)
        problem, self.start = run.system.problem, run.trainer.start() if run.trainer else None
        if spec.count > 1:
            state.digests[index] = self.entries[index].id or digest(problem)
        if isinstance(spec.initial_states, list):
            state.notes.update(fitting_solutions("initial_states", spec.initial_states, problem)[1])
        results = [results[place] for place in users_order(spec)]
        temperatures = [one.temperature for one in results]
        sampled = SampledProblem(
            index=index,
            id=self.entries[index].id if self.entries else None,
            type=problem.type,
            n=problem.n,
            labels=problem.labels,
            source=problem.source,
            plan=run.plan(),
            temperatures=temperatures if spec.count == 1 else list(map(without_details, temperatures)),
        )
        with self.budget.stage("store"):
            arrays = averaging_arrays(results)
            if self.kept != "nothing":
                arrays |= kept_samples(spec, run.recording, self._streams(index)(SYMMETRY_STREAM))
            state.finished[index] = FinishedRun(sampled, arrays)

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(
            replace(self.state, running={k: run.snapshot() for k, run in self.running.items()})
        )

    def _state_of(self, saved: Checkpoint) -> SamplingState:
        if "progress" not in saved.state:
            return from_checkpoint(SamplingState, saved, self.job.backend.device)
        state = SamplingState(finished=old_checkpoints.finished_problems(saved))
        state.step, state.fraction = saved.state["progress"]
        for name, old in saved.state["running"].items():
            own, index = Checkpoint(old, within(name, saved.arrays)), int(name)
            settings = self._streams(index), self.kept == "states", self.job.backend.device
            state.running[index] = old_checkpoints.run_state(own, *settings)
            if old_checkpoints.loses_annealing(own):
                state.notes.add(old_checkpoints.REDONE)
        return state

    def restore(self, saved: Checkpoint) -> None:
        self.state = self._state_of(saved)
        for index in list(self.state.running):
            self._start_run(index, self.state.running.pop(index))

    def absorb(self, part: Checkpoint) -> None:
        other = self._state_of(part)
        self.state.finished |= other.finished
        self.state.digests |= other.digests
        self.state.notes |= other.notes

    def best(self) -> SampleResult | None:
        return self._result("running") if self.state.finished else None

    def outcome(self, cancelled: bool) -> Outcome:
        """After a cancel, one problem gives the draws that it has, and many give those that finished."""
        spec, run = self.spec, self.running.get(0)
        # A cancel that came after the last problem changes nothing.
        cancelled = len(self.state.finished) < (len(self.part) if spec.part else spec.count)
        if spec.count == 1 and run and run.stage == "sample" and run.recording.draws.taken > 1:
            self._finish_run(0, run.assess())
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

    def _finished_among(self, indices: range) -> dict[int, FinishedRun]:
        return {index: self.state.finished[index] for index in indices if index in self.state.finished}

    def _result(self, stop_reason: StopReason) -> SampleResult:
        finished, groups, first = self._finished_among(range(self.spec.count)), [], 0
        for entry in () if self.spec.part else self.spec.problems or ():
            members = self._finished_among(range(first, first + count_of(entry)))
            if isinstance(entry, Draws) and members:
                identical = are_identical(self.state.digests, members)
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

    def _notes(self, finished: dict[int, FinishedRun], groups: list[SampledGroup]) -> list[str]:
        notes = sorted(self.state.notes)
        if self.spec.keep == "auto" and self.kept != "states":
            notes.append(f"Of the samples, the job kept {self.kept}. Set `keep` to have more.")
        if are_identical(self.state.digests, finished):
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
