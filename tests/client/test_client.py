"""The client against a real service."""

import copy
import multiprocessing

import networkx as nx
import numpy as np
import pytest
from tests.harness import wait_until

import metavmc
from metavmc import errors
from metavmc.spec.ensembles import Draws, ErdosRenyi
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import MaxCut
from metavmc.spec.records import Job, Metric

GRAPHS = Draws(ensemble=ErdosRenyi(n=30), count=2)
ENDLESS = FineTune(problems=[GRAPHS], steps=10_000_000, refine=False, bound=False)


@pytest.fixture
def client(service):
    with metavmc.Client(service.url) as client:
        yield client


def test_a_service_gives_the_result_that_run_gives(client, capsys):
    spec = FineTune(problems=[GRAPHS], initialization="random", steps=5, refine=False, bound=False, seed=3)
    remote = client.run(spec, progress=True)
    assert remote.problems == metavmc.run(spec).problems
    assert capsys.readouterr().out == ""


def test_a_graph_keeps_its_labels(client):
    job = client.submit({"kind": "fine_tune", "problems": [nx.star_graph(["hub", "a", "b"])]})
    (answer,) = client.wait(job).problems
    side = answer.assignment
    assert side["a"] == side["b"] != side["hub"]
    assert b"hub" in client.artifact(job, "solutions.csv")


def test_a_key_makes_one_job(client):
    spec = {"kind": "fine_tune", "problems": [nx.path_graph(3)]}
    first, second = (client.submit(spec, idempotency_key="nightly run é\n") for _ in range(2))
    assert first.id == second.id


def test_a_mistake_names_its_field(client):
    with pytest.raises(errors.InvalidInputError, match="stepz"):
        client.run({"kind": "fine_tune", "problems": [GRAPHS], "stepz": 1})


def test_events_and_metrics_tell_the_same_curve(client):
    job = client.submit(FineTune(problems=[GRAPHS], steps=20, refine=False, bound=False))
    *events, last = client.events(job)
    assert isinstance(last, Job)
    assert last.status == "succeeded"
    metrics = list(client.metrics(job))
    assert [event for event in events if isinstance(event, Metric)] == metrics
    curve = client.plot(job).axes[0].lines[0].get_ydata()
    assert list(curve) == [metric.mean for metric in metrics]
    assert len(curve) >= 20


def test_cancel_resume_and_delete(client):
    job = client.submit(ENDLESS)
    try:
        next(event for event in client.events(job) if isinstance(event, Metric))
        with pytest.raises(errors.WaitTimeoutError, match="still running"):
            client.wait(job, timeout=0.05)
        with pytest.raises(errors.ConflictError):
            client.result(job)
        client.cancel(job)
        with pytest.raises(errors.JobCancelledError):
            client.wait(job)
        assert client.best(job).problems[0].value > 0
        assert job.id in [other.id for other in client.jobs(status="cancelled", kind="fine_tune")]
        assert client.resume(job).status in ("queued", "running")
    finally:
        client.delete(job)
    with pytest.raises(errors.NotFoundError):
        client.job(job)


def test_an_earlier_answer_lines_up_with_another_file(client):
    def solving(rows, **settings):
        stored = client.problems.upload("\n".join(["source,target", *rows]).encode(), filename="graph.csv")
        return {"kind": "fine_tune", "problems": [{"id": stored.id}]} | settings

    rows = ["hub,a", "hub,b", "c,hub"]
    first = client.run(solving(rows))
    (answer,) = first.problems
    with pytest.raises(errors.InvalidInputError, match="in another order"):
        client.submit(solving(rows[::-1], initial_solutions=[answer.solution]))
    seeded = [
        client.submit(solving(rows, initial_solutions=[answer.solution])),
        client.submit(solving(rows[::-1], initial_solutions=answer.assignment)),
        client.submit(solving(rows[::-1], initial_solutions={"job_id": first.job_id})),
    ]
    client.delete(first)
    for job in (*seeded, client.submit(seeded[-1].spec)):
        assert client.wait(job).problems[0].stage_values["initial"] == 3
    with pytest.raises(errors.InvalidInputError, match="job_id: no fine_tune job"):
        client.submit(solving(rows, initial_solutions={"job_id": first.job_id}))


def test_a_problem_has_one_id_however_it_arrives(client, tmp_path):
    file = tmp_path / "a b&c=d#é.txt"
    file.write_text("3 3\n1 2 5\n2 3 -2\n1 3 1.25\n")
    uploaded = client.problems.upload(file)
    assert uploaded.source.filename == file.name
    typed = MaxCut(n=3, labels=[1, 2, 3], edges=[(0, 1, 5), (1, 2, -2), (0, 2, 1.25)])
    assert client.problems.add(typed).id == client.problems.upload(file.read_bytes()).id == uploaded.id
    assert client.problems.content(uploaded.id).edges == typed.edges
    assert uploaded.id in [problem.id for problem in client.problems.list()]
    client.problems.delete(uploaded.id)
    with pytest.raises(errors.NotFoundError):
        client.problems.get(uploaded.id)
    with pytest.raises(errors.InvalidInputError, match="cannot read"):
        client.problems.upload(tmp_path / "missing")


def test_a_start_is_fetched_matched_moved_and_deleted(client):
    starts = client.initializations
    training = {"kind": "meta_train", "name": "zé ro", "conditioned": False, "outer_steps": 2, "hidden": 4}
    trained = client.run(training | {"ensemble": {"type": "erdos_renyi", "n": 6}}).initialization
    weights = starts.weights(trained.label)
    assert weights["weight"].shape == (6, 4)

    match = starts.match(nx.cycle_graph(6), initialization=trained.label)
    assert match.initialization.id == trained.id
    np.testing.assert_array_equal(starts.weights(match)["weight"], weights["weight"])

    copy = starts.import_(starts.export(trained), name="moved start")
    assert copy.scores == starts.get(trained).scores
    np.testing.assert_array_equal(starts.weights(copy)["weight"], weights["weight"])
    starts.delete(copy)
    assert list(starts.list(name="moved start")) == []


def test_solutions_and_curves_are_arrays_here_and_there(service):
    spec = FineTune(problems=[GRAPHS], steps=3, keep=2, seed=1, initialization="builtin")
    with metavmc.Client(service.url) as client:
        remote = client.run(spec)
    local = metavmc.run(spec)
    for result in (remote, local):
        answer = result.problems[0]
        assert (answer.solution.dtype, answer.solutions[1].solution.shape) == (np.int64, (30,))
        assert result.values.tolist() == [problem.value for problem in result.problems]
        assert result.curves["variational"]["step"].tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(remote.curves["variational"]["mean"], local.curves["variational"]["mean"])
    assert remote.problems[0] != remote.problems[1]
    assert type(remote).model_validate_json(remote.model_dump_json()) == remote


def test_samples_are_arrays_here_and_there(client, tmp_path):
    pair = {"type": "ising", "n": 2, "couplings": [[0, 1, -1]]}
    spec = {"kind": "sample", "problem": pair, "betas": [1, 0.25], "seed": 0}
    remote = client.run(spec)
    np.testing.assert_array_equal(remote.states, metavmc.run(spec).states)
    np.testing.assert_array_equal(remote.energies, -remote.states.prod(axis=-1))
    means, errors_ = remote.estimates("energy")
    assert np.all(np.abs(means + np.tanh(remote.betas)) < 5 * errors_)
    remote.save(tmp_path / "new")
    assert sorted(file.name for file in (tmp_path / "new").iterdir()) == ["result.json", "samples.npz"]
    with pytest.raises(errors.InvalidInputError, match="specific_heat"):
        remote.estimates("heat")
    with pytest.raises(errors.NotFoundError, match='"keep": "states"'):
        _ = client.run(spec | {"keep": "energies"}).states


def test_a_result_passes_between_processes_without_its_connection(client):
    result = client.run(FineTune(problems=[GRAPHS], steps=1))
    assert copy.deepcopy(result).artifact("solutions.csv").startswith(b"problem")
    receiver, sender = multiprocessing.Pipe()
    sender.send(result)
    passed = receiver.recv()
    assert passed == result
    with pytest.raises(errors.ConflictError, match=r"client\.result"):
        passed.artifact("solutions.csv")


def test_a_running_job_shows_its_worker_and_its_curves(client):
    job = client.submit(ENDLESS)
    try:
        next(event for event in client.events(job) if isinstance(event, Metric))
        wait_until(lambda: [worker.job_id for worker in client.workers()] == [job.id])
        assert (
            client.plot(job).axes[0].lines[0].get_ydata()[0] == client.curves(job)["variational"]["mean"][0]
        )
    finally:
        client.delete(job)
