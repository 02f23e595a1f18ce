"""The main job through HTTP, with the real numerics."""

import safetensors.numpy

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
