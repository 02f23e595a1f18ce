"""Files with the same content share a problem, and each job and each user keeps the name that it gave."""

import pytest
from tests.harness import Service

from metavmc import Client
from metavmc.formats.files import read_problem
from metavmc.spec.ensembles import ProblemRef
from metavmc_service import admin

PATH = b"source,target\na,b\nb,c\n"
TITLED = b"# Tuesday's links\nfrom;to\na;b\nb;c\n"


@pytest.fixture
def users(deployment, tmp_path, monkeypatch):
    """Two users of a service that runs no job."""
    for name, value in deployment.items():
        monkeypatch.setenv(name, value)
    tokens = [admin.create_token(tmp_path, name, read_only=False) for name in ("ada", "bob")]
    with (
        Service(tmp_path, deployment, workers=0) as service,
        Client(service.url, token=tokens[0]) as ada,
        Client(service.url, token=tokens[1]) as bob,
    ):
        yield ada, bob


def solving(*problems):
    return {"kind": "fine_tune", "problems": list(problems)}


def names(client, request):
    recorded = client.submit(request).spec["problems"]
    return [entry["source"] and entry["source"]["filename"] for entry in recorded]


def test_an_upload_names_the_problem_for_its_user_alone(users):
    ada, bob = users
    monday = ada.problems.upload(PATH, filename="mon.csv")
    by_id = solving({"id": monday.id})

    def seen(client):
        (listed,), problems = client.problems.list(), client.problems
        views = listed, problems.get(monday.id), problems.content(monday.id), problems.add({"id": monday.id})
        return {view.source and view.source.filename for view in views} | set(names(client, by_id))

    assert (seen(ada), seen(bob)) == ({"mon.csv"}, {None})
    assert bob.problems.upload(TITLED, filename="tue.csv").id == monday.id
    assert (seen(ada), seen(bob)) == ({"mon.csv"}, {"tue.csv"})

    inline = read_problem(PATH, filename="inline.csv")
    bare = inline.model_copy(update={"source": None})
    mixed = ada.submit(solving(inline, bare, ProblemRef(id=monday.id)), idempotency_key="mixed")
    ada.problems.upload(PATH, filename="wed.csv")
    assert seen(ada) == {"wed.csv"}
    assert names(ada, solving(monday.ref)) == ["mon.csv"]
    for client in users:
        assert names(client, mixed.spec) == ["inline.csv", None, "mon.csv"]
    assert ada.submit(solving(inline, bare, {"id": monday.id}), idempotency_key="mixed").id == mixed.id


def test_every_kind_of_job_keeps_its_name_and_its_reading(tmp_path):
    with Service(tmp_path, workers=0) as service, Client(service.url) as client:
        monday = client.problems.upload(PATH, filename="mon.csv")
        named = {"id": monday.id}
        family = {"type": "perturbed_weights", "base": named}
        solve, sample, match, train, study = map(
            client.submit,
            (
                solving(named),
                {"kind": "sample", "problem": named, "betas": [1], "draws": 20},
                {"kind": "match", "problem": named},
                {"kind": "meta_train", "ensemble": family, "outer_steps": 1, "validation_tasks": 2},
                {"kind": "study", "ensemble": family, "starts": ["random"], "count": 2, "steps": 1},
            ),
        )
        client.cancel(solve)
        assert client.problems.upload(TITLED, filename="tue.csv").source.notes != monday.source.notes
        client.resume(solve)

    with Service(tmp_path) as service, Client(service.url) as client:
        for job in (solve, sample):
            (problem,) = client.wait(job).problems
            assert (problem.source, problem.labels) == (monday.source, ["a", "b", "c"])
        client.wait(study)
        start = client.initializations.get(client.wait(train).initialization)
        children = [child.spec["problems"][0]["ensemble"] for child in client.jobs(parent=study.id)]
        recorded = [
            client.job(match).spec["problem"],
            *(each["base"] for each in (start.ensemble, *children)),
        ]
        assert recorded == [monday.ref.model_dump(mode="json")] * 4
