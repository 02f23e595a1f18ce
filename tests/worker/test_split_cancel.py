import pytest
from tests.harness import Service, wait_until

from metavmc.spec.results import RESULT

PROBLEMS = [{"ensemble": {"type": "erdos_renyi", "n": 60}, "count": 32}]
ENDLESS = [PROBLEMS[0] | {"count": 15}, {"ensemble": {"type": "sk", "n": 2000}}]
"""The first parts are quick, and the last takes very long."""
LONG_JOBS = {
    "fine_tune": {"kind": "fine_tune", "problems": ENDLESS, "steps": 3000, "samples": 256, "refine": False},
    "sample": {"kind": "sample", "problems": ENDLESS, "betas": [0.3], "method": "local", "thin": 1000},
}


def test_a_split_job_that_is_cancelled_keeps_its_parts_answers(tmp_path):
    spec = {"kind": "fine_tune", "problems": PROBLEMS, "steps": 5000, "refine": False, "bound": False}
    with Service(tmp_path, workers=2) as service:
        service.wait_for(lambda: len(service.workers()) == 2)
        id = service.submit(spec)

        def waits_with_a_part_done():
            progress = service.job(id)["progress"] or {}
            return progress.get("stage") == "waiting for child jobs" and progress["step"] and progress

        progress = wait_until(waits_with_a_part_done)
        service.http.post(f"/v1/jobs/{id}/cancel")
        assert service.job(id, wait=60)["status"] == "cancelled"
        parts = 1 + len(service.get("/v1/jobs", parent=id)["items"])
        done = (1 + progress["step"]) / parts
        assert done <= progress["fraction"] < 1
        answers = service.get(f"/v1/jobs/{id}/result")["problems"]
        assert 32 * done <= sum(answer["value"] is not None for answer in answers) < 32

        service.http.post(f"/v1/jobs/{id}/resume")
        assert all(answer["value"] for answer in service.result(id)["problems"])

        id = service.submit(spec | {"problems": [PROBLEMS[0] | {"count": 2}], "steps": 10**6})
        (part,) = wait_until(lambda: service.get("/v1/jobs", parent=id)["items"])
        for running in (id, part["id"]):
            service.reach_step(running, 1)
        service.http.post(f"/v1/jobs/{id}/cancel")
        assert service.job(id, wait=60)["status"] == "cancelled"
        assert all(answer["value"] for answer in service.get(f"/v1/jobs/{id}/result")["problems"])


@pytest.mark.parametrize("kind", LONG_JOBS)
def test_a_cancel_keeps_the_answers_of_parts_that_wait_with_or_without_a_worker(kind, tmp_path):
    def answered(service, id):
        service.http.post(f"/v1/jobs/{id}/cancel")
        assert service.job(id, wait=60)["status"] == "cancelled"
        result = service.get(f"/v1/jobs/{id}/result")
        assert RESULT.validate_python(result).stop_reason == "cancelled"
        if kind == "sample":
            return {problem["index"] for problem in result["problems"]}
        return {index for index, problem in enumerate(result["problems"]) if problem["value"] is not None}

    with Service(tmp_path, workers=2) as service:
        service.wait_for(lambda: len(service.workers()) == 2)
        id = service.submit(LONG_JOBS[kind])

        def ended_parts():
            parts = service.get("/v1/jobs", parent=id)["items"]
            ended = [part["spec"]["part"] for part in parts if part["status"] == "succeeded"]
            return {index for part in ended for index in range(part["first"], part["end"])}

        finished = wait_until(ended_parts)
    with Service(tmp_path, workers=0) as service:
        service.wait_for(lambda: not service.workers())
        assert answered(service, id) >= finished
        service.http.post(f"/v1/jobs/{id}/resume")
    with Service(tmp_path, workers=1) as service:
        service.wait_for(service.workers)
        assert answered(service, id) >= finished
