"""A job's life on one shared worker, on both deployments."""

import os
import signal

import pytest
from tests.harness import Worker, script, wait_until

ENDLESS = 1_000_000


def children(service, id):
    return service.get("/v1/jobs", parent=id)["items"]


def test_a_cancelled_job_keeps_its_partial_result_and_resumes(scripted):
    id = scripted.submit(script(steps=150))
    path = f"/v1/jobs/{id}"
    scripted.reach_step(id, 5)
    assert scripted.http.get(f"{path}/result").status_code == 409
    assert scripted.http.post(f"{path}/resume").status_code == 409
    assert scripted.get(f"{path}/best")["stop_reason"] == "running"

    scripted.http.post(f"{path}/cancel")
    assert scripted.job(id, wait=30)["status"] == "cancelled"
    partial = scripted.get(f"{path}/result")
    assert partial == scripted.get(f"{path}/best")
    assert (partial["stop_reason"], partial["initialization"]) == ("cancelled", None)

    scripted.http.post(f"{path}/resume")
    assert scripted.result(id)["best_step"] == partial["outer_steps"]
    assert scripted.steps(id) == list(range(150))
    assert scripted.http.get(f"{path}/artifacts/partial.txt").status_code == 404
    assert scripted.http.post(f"{path}/cancel").json()["status"] == "succeeded"


@pytest.mark.parametrize(("name", "error"), [("diverge", "step 3 diverged"), ("bug", "KeyError: 'oops'")])
def test_a_failure_is_recorded_and_the_process_stays_warm(scripted, name, error):
    process = scripted.run(script())["backend"]
    job = scripted.job(scripted.submit(script(name)), wait=30)
    assert (job["status"], job["error"], job["attempts"]) == ("failed", error, 1)
    assert scripted.run(script())["backend"] == process


def test_a_job_that_always_kills_its_process_fails_and_spares_the_next(scripted):
    killer, small = scripted.submit(script("die")), scripted.submit(script())
    job = scripted.job(killer, wait=60)
    assert (job["status"], job["attempts"]) == ("failed", 3)
    assert "memory" in job["error"]
    assert scripted.result(small)["stop_reason"] == "completed"


def test_a_job_goes_on_from_its_checkpoint_after_a_crash(scripted):
    id = scripted.submit(script(steps=150))
    scripted.reach_step(id, 30)
    process = scripted.job(id)["choices"]["first_process"]
    assert process in scripted.members()
    os.kill(process, signal.SIGKILL)
    assert scripted.result(id)["best_step"] > 0
    job = scripted.job(id)
    assert (job["attempts"], job["choices"]["first_process"]) == (2, process)
    assert scripted.steps(id) == list(range(150))


def test_a_job_that_ignores_a_cancel_is_ended(scripted):
    id = scripted.submit(script("deaf"))
    scripted.reach_step(id, 0)
    scripted.http.post(f"/v1/jobs/{id}/cancel")
    assert scripted.job(id, wait=30)["status"] == "cancelled"
    assert scripted.run(script())["stop_reason"] == "completed"


def test_a_long_job_yields_to_an_urgent_one_and_stops_when_deleted(scripted):
    long = scripted.submit(script(steps=ENDLESS))
    scripted.reach_step(long, 1)
    lesser = scripted.submit(script(priority=-1))
    process = scripted.run(script(priority=1))["backend"]
    scripted.reach_step(long, scripted.steps(long)[-1] + 1)
    assert (scripted.job(long)["attempts"], scripted.job(lesser)["status"]) == (1, "queued")
    assert scripted.http.delete(f"/v1/jobs/{long}").status_code == 204
    assert scripted.result(lesser)["backend"] == process
    assert scripted.http.get(f"/v1/jobs/{long}/metrics").status_code == 404


def test_a_job_that_is_cancelled_between_turns_keeps_its_best_answer(scripted):
    long = scripted.submit(script(steps=ENDLESS))
    scripted.reach_step(long, 1)
    urgent = scripted.submit(script(steps=ENDLESS, priority=1))
    scripted.reach_step(urgent, 0)
    assert scripted.http.post(f"/v1/jobs/{long}/cancel").json()["status"] == "cancelled"
    scripted.http.delete(f"/v1/jobs/{urgent}")
    result = scripted.get(f"/v1/jobs/{long}/result")
    assert (result["stop_reason"], result["outer_steps"]) == ("cancelled", scripted.steps(long)[-1])


def test_waiting_parents_hold_no_worker(scripted):
    id = scripted.run(script("parent of parent of count", tasks=2))["job_id"]
    assert scripted.http.get(f"/v1/jobs/{id}/artifacts/log.txt").content == b"0;1;0;1;"
    assert scripted.get("/v1/jobs")["items"][0]["id"] == id
    child, _ = children(scripted, id)
    grandchild, _ = children(scripted, child["id"])
    assert scripted.http.delete(f"/v1/jobs/{child['id']}").status_code == 409
    scripted.http.delete(f"/v1/jobs/{id}")
    assert scripted.http.get(f"/v1/jobs/{grandchild['id']}").status_code == 404


def test_cancel_and_resume_reach_children(scripted):
    id = scripted.submit(script("parent of count", steps=80, tasks=2))
    wait_until(lambda: any(child["status"] == "running" for child in children(scripted, id)))
    assert scripted.job(id)["progress"]["stage"] == "waiting for child jobs"
    assert scripted.http.post(f"/v1/jobs/{id}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: [child["status"] for child in children(scripted, id)] == ["cancelled"] * 2)
    scripted.http.post(f"/v1/jobs/{id}/resume")
    scripted.result(id)
    assert [child["status"] for child in children(scripted, id)] == ["succeeded"] * 2


def test_a_failed_child_fails_its_parent(scripted):
    job = scripted.job(scripted.submit(script("parent of diverge", tasks=2)), wait=30)
    assert job["status"] == "failed"
    assert "step 3 diverged" in job["error"]


def test_a_cuda_job_waits_for_a_cuda_worker(scripted):
    id = scripted.submit(script(device="cuda"))
    scripted.run(script())
    assert scripted.job(id)["progress"]["stage"] == "waiting for a CUDA worker: none is ready"
    with Worker(scripted.data, scripted.env | {"SCRIPTED_GPUS": "1"}, device="cuda:0"):
        first, second = scripted.result(id), scripted.run(script(device="cuda"))
    assert first["device"] == "cuda:0"
    assert first["backend"] == second["backend"]


def test_a_parents_progress_sums_its_childrens(scripted):
    id = scripted.submit(script("parent of count", steps=60, tasks=2))
    seen = set()
    while (job := scripted.job(id, wait=0.05))["status"] != "succeeded":
        if job["progress"] and job["progress"]["step"] is not None:
            seen.add((job["progress"]["step"], job["progress"]["fraction"]))
    assert all(ended / 2 <= fraction <= (ended + 1) / 2 for ended, fraction in seen)
    assert any(fraction not in (0, 0.5, 1) for _, fraction in seen)


def test_progress_never_falls_back_between_batches_of_children(scripted):
    id, seen = scripted.submit(script("two batches", steps=35)), []
    while (job := scripted.job(id, wait=0.01))["status"] != "succeeded":
        seen.append(job["progress"]["fraction"] if job["progress"] else 0)
    assert seen == sorted(seen)
    assert any(0 < fraction < 0.7 for fraction in seen)


def test_a_failed_child_stops_its_siblings_and_a_resume_finishes_all(scripted):
    id = scripted.submit(script("parent of fail once", steps=20, tasks=4))
    job = scripted.job(id, wait=30)
    assert (job["status"], "it failed this once" in job["error"]) == ("failed", True)
    assert [child["status"] for child in children(scripted, id)] == ["cancelled"] * 3 + ["failed"]
    scripted.http.post(f"/v1/jobs/{id}/resume")
    scripted.result(id)
    assert scripted.http.get(f"/v1/jobs/{id}/artifacts/log.txt").content == b"0;1;2;3;"
