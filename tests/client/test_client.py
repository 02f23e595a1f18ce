"""The client against a real service."""

import httpx
import networkx as nx
import numpy as np
import pytest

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
    side = dict(zip(answer.labels, answer.solution, strict=True))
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


def test_a_match_that_has_to_queue_is_waited_for(service):
    class Impatient(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.url.path.endswith("/match"):
                request.url = request.url.copy_set_param("wait", 0)
            return super().handle_request(request)

    with metavmc.Client(service.url, transport=Impatient()) as client:
        match = client.initializations.match(nx.cycle_graph(7))
        assert client.initializations.weights(match)["visible_bias"].shape == (7,)
