"""The data folders that earlier versions left must open whole, on both databases."""

import json
import shutil

import pytest
from sqlalchemy import func, update
from tests.harness import Service
from tests.migrations.store_format import INTERRUPTED, STORED, contents

from metavmc import Client
from metavmc.spec.base import FORMAT_VERSION, parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc_service import admin
from metavmc_service.db.database import Database
from metavmc_service.db.migrate import migrate
from metavmc_service.db.tables import metrics

MARK = "stored "


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_folder_opens_and_its_jobs_go_on(version, deployment, tmp_path, monkeypatch):
    data = shutil.copytree(STORED / f"format_{version}", tmp_path / "data")
    expected = json.loads((data / "expected.json").read_text())
    ids, token = expected["ids"], expected["token"]
    migrate(database := Database(None, data))
    with database.write() as connection:  # A job that began anew would replace the marked points.
        connection.execute(
            update(metrics).values(points=func.replace(metrics.c.points, '"stage":"', f'"stage":"{MARK}'))
        )
    database.engine.dispose()
    if deployment:
        admin.backup(data, tmp_path / "backup")
        monkeypatch.setenv("METAVMC_DATABASE_URL", deployment["METAVMC_DATABASE_URL"])
        admin.restore(data := tmp_path / "other", tmp_path / "backup")

    with (
        Service(data, deployment | {"METAVMC_TOKEN": token}) as service,
        Client(service.url, token=token) as client,
    ):
        assert service.get("/v1/me")["name"] == "fixture"
        assert contents(service) == expected["contents"]
        for job in (*client.jobs(), *client.jobs(parent=ids["study"])):
            assert parse(JOB_SPEC, job.spec).kind == job.kind
            assert job.status != "succeeded" or client.result(job).kind == job.kind
        for problem in client.problems.list():
            assert client.problems.add(client.problems.content(problem.id)).id == problem.id

        for name in INTERRUPTED:
            client.resume(ids[name])
            assert service.result(ids[name])["stop_reason"] != "cancelled"
            first, *_, last = client.metrics(ids[name])
            assert (first.stage.startswith(MARK), last.stage.startswith(MARK)) == (True, False)
        ring = client.job(ids["tuned"]).spec["problems"]
        for start in ("fixed", "conditioned"):
            assert (
                client.run({"kind": "fine_tune", "problems": ring, "initialization": start, "steps": 1})
                .problems[0]
                .value
                == 15
            )
        assert client.run({"kind": "sample", "state": {"job_id": ids["tuned"]}, "draws": 50}).temperatures
