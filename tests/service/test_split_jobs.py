"""Real workers share a job with many problems."""

from tests import harness

import metavmc

JOB = {
    "kind": "fine_tune",
    "seed": 4,
    "steps": 2,
    "problems": [{"ensemble": {"type": "erdos_renyi", "n": 60}, "count": 110}],
}


def test_two_workers_give_the_result_of_one_process(deployment, tmp_path):
    with harness.Service(tmp_path, deployment, workers=2) as service:
        service.wait_for(lambda: len(service.get("/v1/workers")["items"]) == 2)
        id = service.submit(JOB)
        shared = service.result(id)
        children = service.get("/v1/jobs", parent=id)["items"]
        rival = service.submit(
            JOB | {"problems": [{"ensemble": {"type": "sk", "n": 200}}], "time_limit": 100}
        )
        whole = service.run(JOB)
        service.http.post(f"/v1/jobs/{rival}/cancel")
        assert not service.get("/v1/jobs", parent=whole["job_id"])["items"], "no worker was free"
        assert whole["groups"] == shared["groups"]
        table = service.http.get(f"/v1/jobs/{id}/artifacts/solutions.csv").content
    alone = metavmc.run(JOB)
    assert [child["status"] for child in children] == ["succeeded"] * 3
    assert table == alone.artifact("solutions.csv")
    assert shared["groups"] == alone.model_dump(mode="json")["groups"]
