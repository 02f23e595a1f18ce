from tests.harness import Service, wait_until

PROBLEMS = [{"ensemble": {"type": "erdos_renyi", "n": 60}, "count": 32}]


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
