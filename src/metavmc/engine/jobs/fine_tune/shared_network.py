"""A large group of magnets trains one deep network first, which then starts each of them."""

from dataclasses import replace

from pydantic import JsonValue

from metavmc.engine.jobs.fine_tune.job import FineTuning
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.networks.deep import Deep
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.context import Outcome, starts_until
from metavmc.errors import MetaVMCError
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC, FineTune, MetaTrain
from metavmc.spec.quantum import AUTO_EXACT_SPINS
from metavmc.spec.results import MetaTrainResult, StartChoice
from metavmc.spec.tuning import with_quantum_defaults

_FEWEST_PROBLEMS = 4
_TRAINING_SHARE = 0.4
_FEWEST_STEPS, _SAMPLES = 300, 384
"""Training pays from about this many steps, of these samples each."""
_WORK_PER_SECOND = 2e10
"""Of one core, at a low guess."""


def solver(spec: FineTune, job: JobResources) -> FineTuning:
    if _may_pay(spec) and (trained := job.context.pinned("shared network", lambda: _train(spec, job))):
        return _FromSharedNetwork(spec, job, MetaTrainResult.model_validate(trained))
    return FineTuning(spec, job)


def _may_pay(spec: FineTune) -> bool:
    """As for one problem, `auto` leaves the RBM only under a time limit."""
    network, is_default = spec.quantum.network, spec.initialization == spec.steps == spec.hidden == "auto"
    is_wanted = network == "deep" or (network == "auto" and spec.time_limit is not None)
    return (
        is_wanted and is_default and spec.count >= _FEWEST_PROBLEMS and not (spec.part or spec.quantum.state)
    )


def _pays(spec: FineTune, job: JobResources) -> bool:
    """The RBM solves Ising couplings, chains and small systems sooner. Symmetries favour `projected`."""
    problem = job.resolver.entries(spec.problems, spec.seed)[0].load()
    if problem.type != "pauli":
        return False
    model, until = Hamiltonian.of(problem), starts_until(job.context)
    if any(
        info.network == "deep" and info.created_at <= until for info in job.context.list_initializations()
    ):
        return False
    is_hard = model.n > AUTO_EXACT_SPINS and (model.operators.relations < 0).sum() > 1.25 * model.n
    if spec.quantum.network == "auto" and not (is_hard and 3 * len(model.symmetries) < model.n):
        return False
    network = Deep(model, Deep.default_hidden(model, True), parts=2 - model.operators.is_sign_free)
    seconds = _FEWEST_STEPS * network.work(_SAMPLES) / _WORK_PER_SECOND / thread_count()
    return (
        spec.time_limit is None or job.backend.is_accelerator or seconds <= _TRAINING_SHARE * spec.time_limit
    )


def _train(spec: FineTune, job: JobResources) -> JsonValue:
    """The result of a child job, or None. If that job fails, each problem still gets a network of its own."""
    request = (
        spec.model_dump(include={"seed", "device", "priority"})
        | {
            "kind": "meta_train",
            "name": f"shared {spec.seed}",
            "network": "deep",
            "time_limit": spec.time_limit and _TRAINING_SHARE * spec.time_limit,
        }
        | ({"outer_steps": "auto"} if spec.time_limit else {})
    )
    try:
        if not _pays(spec, job):
            return None
        problems = spec.model_dump(mode="json", include={"problems"})
        child = parse(
            JOB_SPEC, with_quantum_defaults(request) | {"ensemble": {"type": "problems"} | problems}
        )
        assert isinstance(child, MetaTrain)
        with job.budget.uncounted():
            (outcome,) = job.context.run_children("shared network", [child])
    except MetaVMCError:
        return None
    return outcome.result.model_dump(mode="json")


class _FromSharedNetwork(FineTuning):
    def __init__(self, spec: FineTune, job: JobResources, trained: MetaTrainResult) -> None:
        assert trained.initialization
        self._trained, spent = trained, trained.timing.compute_seconds
        left = spec.time_limit and max(spec.time_limit - spent, spec.time_limit / 10)
        super().__init__(
            spec.model_copy(update={"initialization": trained.initialization.id, "time_limit": left}), job
        )

    def outcome(self, cancelled: bool) -> Outcome:
        self.budget.add(self._trained.timing)
        outcome, trained = super().outcome(cancelled), self._trained
        assert outcome.result.kind == "fine_tune"
        reason = f"the job trained it on these problems, for {trained.timing.compute_seconds:.0f} s"
        start = StartChoice(initialization=trained.initialization, reason=reason)
        problems = [
            each.model_copy(update={"start": each.start and start}) for each in outcome.result.problems
        ]
        return replace(outcome, result=outcome.result.model_copy(update={"problems": problems}))
