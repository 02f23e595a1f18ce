"""The main job through HTTP, with the real numerics."""

import io

import numpy as np
import pytest
import safetensors.numpy

from metavmc import Client

FAMILY = {"type": "perturbed_graph", "n": 12, "sigma": 0.3}


def test_a_trained_start_is_stored_matched_and_tuned(service):
    training = {"kind": "meta_train", "name": "real", "ensemble": FAMILY, "conditioned": False}
    start = service.run(training | {"outer_steps": 3, "tasks": 2, "inner_steps": 2})["initialization"]

    request = {"problem": {"ensemble": FAMILY, "seed": 1}, "initialization": "real"}
    match = service.http.post("/v1/initializations/match", json=request).json()
    assert match["initialization"] == start
    assert safetensors.numpy.load(service.http.get(match["weights_url"]).content)["weight"].shape[0] == 12

    ring = {"type": "maxcut", "n": 12, "edges": [[i, (i + 1) % 12] for i in range(12)]}
    result = service.run({"kind": "fine_tune", "problems": [ring], "initialization": "real", "steps": 5})
    assert result["problems"][0]["value"] == 12
    assert service.job(result["job_id"])["spec"]["initialization"] == start["id"]
    assert service.steps(result["job_id"])


def test_a_start_that_auto_weighs_outlasts_the_job(service):
    service.run({"kind": "meta_train", "name": "weighed", "ensemble": FAMILY, "outer_steps": 1, "tasks": 1})
    id = service.submit({"kind": "fine_tune", "problems": [{"ensemble": FAMILY}], "steps": 10_000_000})
    service.reach_step(id, 1)
    assert service.http.delete("/v1/initializations/weighed").status_code == 409
    service.http.post(f"/v1/jobs/{id}/cancel")
    assert service.job(id, wait=60)["status"] == "cancelled"
    assert id in service.http.delete("/v1/initializations/weighed").json()["detail"]
    service.http.delete(f"/v1/jobs/{id}")
    assert service.http.delete("/v1/initializations/weighed").status_code == 204


def test_a_study_runs_as_child_jobs_on_one_worker(service):
    starts = ["random", {"train": {"name": "studied", "outer_steps": 2, "tasks": 2, "validation_tasks": 2}}]
    result = service.run({"kind": "study", "ensemble": FAMILY, "starts": starts, "count": 4, "steps": 3})
    random, trained = (row["scores"]["3"]["mean"] for row in result["table"])
    assert random < 0.9 < trained <= 1
    children = service.get("/v1/jobs", parent=result["job_id"])["items"]
    assert sorted(child["kind"] for child in children) == ["fine_tune"] * 3 + ["meta_train"]
    figure = service.http.get(f"/v1/jobs/{result['job_id']}/artifacts/figure.png")
    assert figure.content.startswith(b"\x89PNG")


def test_a_stored_draw_is_the_problem_that_a_job_draws(service):
    draw = {"ensemble": {"type": "sk", "n": 10}, "seed": 3}
    (answer,) = service.run({"kind": "fine_tune", "problems": [draw]})["problems"]
    with Client(service.url) as client:
        stored = client.problems.add(draw)
        assert client.problems.add({"id": stored.id}) == stored
        assert client.problems.add(draw | {"seed": 4}).id != stored.id
        assert client.problems.content(stored.id).value(answer["solution"]) == pytest.approx(answer["value"])


def test_a_tuned_state_is_sampled(service):
    tuning = {"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": 8}}], "seed": 0}
    tuned = service.run(tuning | {"initialization": "random", "steps": 5, "refine": False, "bound": False})
    result = service.run({"kind": "sample", "state": {"job_id": tuned["job_id"]}, "chains": 4, "seed": 0})
    drawn, network = result["temperatures"][0]["energy"], tuned["problems"][0]["variational"]
    assert abs(drawn["mean"] - network["mean"]) < 4 * np.hypot(drawn["error"], network["error"])
    samples = service.http.get(f"/v1/jobs/{result['job_id']}/artifacts/samples.npz").content
    assert np.load(io.BytesIO(samples))["states"].shape == (1, 4, 1000, 8)

    path = f"/v1/jobs/{tuned['job_id']}"
    waiting = service.submit({"kind": "sample", "state": {"job_id": tuned["job_id"]}, "thin": 10**5})
    assert waiting in service.http.delete(path).json()["detail"]
    service.http.post(f"/v1/jobs/{waiting}/cancel")
    service.job(waiting, wait=30)
    assert waiting in service.http.delete(path).json()["detail"]
    service.http.delete(f"/v1/jobs/{waiting}")
    assert service.http.delete(path).status_code == 204
    assert f"{tuned['job_id']}: a request to delete" in service.log
