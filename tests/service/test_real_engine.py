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
