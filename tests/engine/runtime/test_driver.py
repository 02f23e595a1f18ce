"""What the driver promises of every kind of job. Time is counted from the work done, never measured."""

import itertools
from types import SimpleNamespace

import pytest
import safetensors.numpy
from tests.engine.hosts import Host, Lab, content

import metavmc
from metavmc.engine.classical.color_search import ColorSearch
from metavmc.engine.classical.search import Search
from metavmc.engine.door import execute, set_threads, warm_up
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.mcmc import local_sweep
from metavmc.engine.meta import samplers
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.runtime import budget, memory, splitting
from metavmc.engine.runtime.context import Yielded
from metavmc.engine.sampling import run
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.vmc.chains import Chains
from metavmc.errors import TooLargeError
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC


def draws(count=1, **ensemble):
    return {"ensemble": ensemble, "count": count}


def tuning(*problems, **settings):
    return {"kind": "fine_tune", "seed": 1, "problems": list(problems)} | settings


GLASS = {"type": "sk", "n": 30}
TRAINING = {"kind": "meta_train", "seed": 1, "outer_steps": 6, "tasks": 2, "validation_tasks": 3}
SAMPLING = {"kind": "sample", "seed": 1, "problems": [draws(2, type="sk", n=12)], "betas": [0.5], "draws": 60}
MAGNETS = draws(2, type="heisenberg", shape=[6], field=[0, 1])
DIVISIBLE = {
    "spins": tuning(draws(2, **GLASS), keep=3),
    "colourings": tuning(draws(2, type="random_coloring", n=40, c=9, colors=3)),
    "pauli, checked exactly": tuning(MAGNETS, steps=25, samples=64),
    "pauli, projected": tuning(
        draws(2, type="transverse_ising", shape=[6]), steps=45, samples=64, quantum={"exact": False}
    ),
    "pauli, only measured": tuning(MAGNETS, steps=0, samples=64),
    "sample": SAMPLING,
    "neural sample": SAMPLING | {"method": "neural", "neural": {"steps": 10}, "thin": 1, "burn_in": 20},
}
JOBS = DIVISIBLE | {
    "meta_train": TRAINING | {"ensemble": GLASS},
    "meta_train of a deep network": TRAINING | {"ensemble": MAGNETS["ensemble"], "samples": 8},
    "meta_train of a sampler": TRAINING
    | {"ensemble": {"type": "edwards_anderson", "shape": [3, 3]}, "sampler": {"beta": 1.0}, "inner_steps": 2},
    "match": {"kind": "match", "seed": 1, "problem": {"ensemble": GLASS}},
}


@pytest.fixture(autouse=True)
def one_thread():
    threads = thread_count()
    set_threads(1)
    yield
    set_threads(threads)


@pytest.fixture
def clock(monkeypatch):
    """A slow machine, on which each call of the main loops has a fixed price."""
    warm_up("auto")
    clock = SimpleNamespace(now=0.0)

    def charge(owner, name, seconds):
        function = getattr(owner, name)

        def charged(*arguments, **options):
            clock.now += seconds(*arguments)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, charged)

    def read():
        clock.now += 1e-4
        return clock.now

    charge(Chains, "__init__", lambda *_: 0.02)
    charge(Chains, "counted", lambda chains, sweeps: 0.002 * len(chains.tasks) * max(sweeps, 1))
    charge(QuantumBatch, "advance", lambda batch, steps: 0.004 * len(batch.chains.tasks) * steps)
    charge(Search, "advance", lambda *_: 0.02)
    charge(ColorSearch, "advance", lambda *_: 0.02)
    charge(Recording, "advance", lambda *_: 0.2)
    charge(samplers, "variational", lambda *_: 0.3)
    monkeypatch.setattr(budget, "time", SimpleNamespace(perf_counter=read))
    clock.charge = charge
    return clock


class Asking(Host):
    """Like a worker, it asks for an interruption from some look on, also between two pauses."""

    def __init__(self, reason=None, is_due=lambda: False, store=None):
        super().__init__(store=store)
        self.reason, self.is_due = reason, is_due

    def checkpoint_due(self):
        return False

    def interruption(self):
        return self.reason if self.is_due() else None

    def take_turn(self, job):
        """The outcome, or None if the job has left without one."""
        try:
            return execute(admit(parse(JOB_SPEC, job), self.store).spec, self)
        except Yielded:
            return None


def from_look(first):
    looks = itertools.count()
    return lambda: next(looks) >= first


def everything(outcome):
    start = outcome.start
    return content(outcome), start and (start.info, safetensors.numpy.save(start.weights))


@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_is_stopped_anywhere_resumes_to_the_unbroken_result(name):
    job, looks = JOBS[name], itertools.count()
    whole = Asking(is_due=lambda: next(looks) < 0)
    expected, count = everything(whole.take_turn(job)), next(looks)
    places = sorted({0, 1, 2, *(count * tenth // 10 for tenth in (1, 3, 5, 7, 9))})
    for look, reason in zip(places, itertools.cycle(["yield", "cancel"])):
        host = Asking(reason, from_look(look), whole.store)
        stopped = host.take_turn(job)
        assert stopped is None or stopped.result.stop_reason == "cancelled" or look > count * 0.8
        host.reason = None
        assert everything(host.take_turn(job)) == expected, f"{reason} at look {look} of {count}"


@pytest.mark.parametrize("name", DIVISIBLE)
def test_a_split_job_equals_the_unbroken_one(name, monkeypatch):
    monkeypatch.setitem(splitting._LEAST_SECONDS, "cpu", 1e-9)
    lab = Lab(2)
    split, whole = (content(host.finish(JOBS[name])) for host in (lab, Host(store=lab.store)))
    for problem in split[0]["problems"]:  # NumPy's order of summing depends on a batch's shape.
        if (quantum := problem.get("quantum")) and quantum["r_hat"]:
            quantum["r_hat"] = pytest.approx(quantum["r_hat"], rel=1e-14)
    assert split == whole
    assert lab.children


def test_a_study_that_waits_for_its_children_equals_the_unbroken_one():
    starts = [{"label": name, "initialization": name} for name in ("random", "builtin")]
    job = {"kind": "study", "seed": 1, "ensemble": GLASS, "starts": starts, "count": 2, "steps": 5}
    lab = Lab(1)
    assert lab.finish(job).result.table == Host(store=lab.store).finish(job).result.table
    assert lab.yields


LONG = {
    "spins": tuning(draws(2, **GLASS), time_limit=100),
    "colourings": JOBS["colourings"] | {"time_limit": 100},
    "pauli, many sectors": tuning(draws(type="heisenberg", shape=[40], field=[0, 1]), samples=32, hidden=8),
    "pauli, a long measurement": tuning(MAGNETS, steps=1, samples=32, quantum={"final_sweeps": 4000}),
    "sample": SAMPLING | {"problems": [draws(100, type="sk", n=12)]},
    "meta_train, a long validation": JOBS["meta_train"] | {"validation_tasks": 200},
    "meta_train, a long step": JOBS["meta_train"] | {"tasks": 200},
    "meta_train of a sampler": JOBS["meta_train of a sampler"] | {"inner_steps": 50},
}


@pytest.mark.parametrize("reason", ["cancel", "yield"])
@pytest.mark.parametrize("name", LONG)
def test_a_cancel_or_an_urgent_job_takes_effect_within_two_seconds(name, reason, clock, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 10**6)
    monkeypatch.setattr("metavmc.engine.quantum.solver._BURST_WORK", 1)
    host = Asking(reason, lambda: clock.now >= 1)
    outcome = host.take_turn(LONG[name])
    assert 1 <= clock.now < 3
    assert host.checkpoint
    assert (outcome and outcome.result.stop_reason) == {"cancel": "cancelled", "yield": None}[reason]


TIMED = {name: LONG[name] for name in list(LONG)[:4]} | {
    "pauli, many problems": tuning(draws(40, type="transverse_ising", shape=[12]), samples=32),
    "mixed": tuning(draws(3, **GLASS), MAGNETS, *JOBS["colourings"]["problems"], samples=32),
}


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("name", TIMED)
def test_a_time_limit_holds(name, limit, clock):
    result = Asking().take_turn(TIMED[name] | {"time_limit": limit}).result
    assert result.stop_reason == "time_limit"
    assert result.timing.compute_seconds <= 1.1 * limit + 0.2
    assert result.problems[0].value is not None


@pytest.mark.parametrize(
    ("name", "limit"), [("meta_train", 3), ("meta_train", 12), ("meta_train of a sampler", 25)]
)
def test_training_fills_its_time_limit_and_keeps_a_start(name, limit, clock):
    job = {key: value for key, value in JOBS[name].items() if key != "outer_steps"}
    outcome = Asking().take_turn(job | {"time_limit": limit, "validation_tasks": 32})
    assert outcome.result.stop_reason == "time_limit"
    assert 0.7 * limit < outcome.result.timing.compute_seconds <= 1.1 * limit + 0.2
    assert outcome.result.outer_steps > 0
    assert outcome.start.info.scores.problems >= 2


def test_training_with_no_time_for_a_test_says_so(clock):
    outcome = Asking().take_turn(JOBS["meta_train"] | {"time_limit": 0.01})
    assert outcome.result.timing.compute_seconds < 0.22
    assert (outcome.start.info.scores, outcome.result.outer_steps) == (None, 0)
    assert "no scores" in outcome.result.notes[0]


def test_a_time_limit_goes_into_steps_and_not_into_sectors_that_stay_untried(clock, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 10**6)
    clock.charge(QuantumBatch, "__init__", lambda *_: 0.1)
    job = tuning(draws(type="heisenberg", shape=[200], field=[0, 1]), time_limit=2, samples=16, hidden=8)
    result = Asking().take_turn(job).result
    assert result.timing.compute_seconds <= 2.4
    assert result.problems[0].steps > 0
    assert len(result.problems[0].quantum.sector.energies) < 100


def test_small_problems_are_answered_after_a_large_one_has_overrun(clock, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 10**6)
    clock.charge(Search, "advance", lambda *_: 20)
    large, rings = draws(type="random_regular", n=3000, d=3), draws(7, type="curie_weiss", n=5)
    result = Asking().take_turn(tuning(large, rings, time_limit=16, bound=False)).result
    assert result.timing.compute_seconds > 20
    assert all(problem.value is not None for problem in result.problems)


def test_large_problems_share_a_time_limit_whatever_comes_last(clock, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 10**6)
    large, ring = draws(2, type="random_regular", n=500, d=5), draws(type="curie_weiss", n=5)
    first, second, _ = Asking().take_turn(tuning(large, ring, time_limit=1, bound=False)).result.problems
    assert second.sweeps > first.sweeps / 10 > 0


@pytest.mark.parametrize("method", ["local", "parallel_tempering"])
def test_a_long_sweep_can_be_stopped_and_changes_no_draw(method, monkeypatch):
    job = SAMPLING | {"method": method, "chains": 64, "draws": 6, "thin": 2, "burn_in": 3, "ladder": "betas"}
    job |= {"betas": [0.5, 1.0], "problems": [draws(type="sk", n=12)]}
    expected = content(Host().finish(job))
    for module, name in (local_sweep, "LONG_SWEEP"), (run, "LONG_SWEEP"), (budget, "_PIECE_NANOSECONDS"):
        monkeypatch.setattr(module, name, 200)
    monkeypatch.setattr(run, "_COPIES_PER_SWEEP", 0)
    pauses, looks = Host(), itertools.count()
    assert content(pauses.finish(job)) == expected
    Asking(is_due=lambda: next(looks) < 0).take_turn(job)
    count = next(looks)
    assert count > 5 * pauses._pauses
    for look in range(0, count, count // 12):
        host = Asking("yield", from_look(look))
        host.take_turn(job)
        host.reason = None
        assert content(host.take_turn(job)) == expected


def test_a_start_that_is_stored_during_a_yield_is_not_used(monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 1)
    family = {"type": "perturbed_graph", "n": 12, "sigma": 0.1}
    job, host = tuning(draws(4, **family), refine=False, bound=False), Asking("yield", from_look(0))
    expected = content(Host(store=host.store).finish(job))
    assert host.take_turn(job) is None
    metavmc.run(TRAINING | {"ensemble": family, "conditioned": False}, store=host.store)
    host.reason = None
    assert content(host.take_turn(job)) == expected != content(Host(store=host.store).finish(job))


@pytest.mark.parametrize("reader", ["sample", "fine_tune"])
def test_a_job_keeps_the_state_that_it_began_with(reader):
    host, source = Asking("yield", from_look(1)), tuning(MAGNETS, samples=32)
    early, late = (metavmc.run(source | {"steps": steps}, store=host.store) for steps in (2, 20))
    state = {"job_id": early.job_id}
    jobs = {
        "sample": {"kind": "sample", "seed": 1, "state": state, "draws": 20},
        "fine_tune": source | {"steps": 3, "quantum": {"state": state}},
    }
    expected = content(Host(store=host.store).finish(jobs[reader]))
    host.is_due = lambda: bool(host.metrics)
    assert host.take_turn(jobs[reader]) is None
    host.reason, host.load_artifact = None, lambda _, name: host.store.artifact(late.job_id, name)
    assert content(host.take_turn(jobs[reader])) == expected


def test_more_solutions_than_a_job_can_hold_are_refused():
    def admitted(count, n):
        return admit(parse(JOB_SPEC, tuning(draws(count, type="sk", n=n), keep=10_000)), metavmc.LocalStore())

    with pytest.raises(TooLargeError, match=r"keep: .* lower keep"):
        admitted(2000, n=16)
    assert admitted(50, n=16).spec.keep == admitted(2000, n=4).spec.keep == 10_000
