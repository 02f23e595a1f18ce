import json

from sqlalchemy import insert, select
from tests.harness import Service, script, wait_until

from metavmc_service.db import outputs, tables
from metavmc_service.db.database import Database
from metavmc_service.db.migrate import migrate


def test_only_what_is_old_and_unused_is_pruned(deployment, tmp_path, operate):
    database = Database(deployment.get("METAVMC_DATABASE_URL"), tmp_path)
    migrate(database)
    old, recent = database.now() - 10 * 86_400, database.now() - 86_400

    def job(id, status="succeeded", finished_at=old, samples=None, tunes=None, parent_id=None):
        spec = json.dumps(
            {"quantum": {"state": {"job_id": tunes}}} if tunes else {"state": samples and {"job_id": samples}}
        )
        kind = "fine_tune" if tunes else "sample"
        row = {"id": id, "status": status, "finished_at": finished_at, "parent_id": parent_id, "spec": spec}
        connection.execute(insert(tables.jobs).values(kind=kind, device="cpu", priority=0, **row))
        outputs.put(connection, id, {"checkpoint": b""})

    def problem(id, user=None, created_at=old):
        row = {"id": id, "created_at": created_at, "type": "maxcut", "n": 1, "terms": 0, "sense": "max"}
        connection.execute(insert(tables.problems).values(content=b"", **row))
        if user:
            connection.execute(insert(tables.job_problems).values(job_id=user, problem_id=id))

    def stored(column):
        with database.read() as connection:
            return set(connection.scalars(select(column)))

    with database.write() as connection:
        job("old")
        job("old child", parent_id="old")
        job("old failure", "failed", samples="old")
        job("kept, recent", finished_at=recent, samples="old")
        job("kept, queued", "queued", None, samples="kept, sampled child")
        job("kept, parent")
        job("kept, sampled child", parent_id="kept, parent")
        job("kept, resumable", "cancelled", recent, samples="kept, sampled")
        job("kept, sampled")
        job("kept, tuning on", "queued", None, tunes="kept, tuned")
        job("kept, tuned")
        job("kept, cancelled parent", "cancelled")
        job("kept, running child", "running", None, parent_id="kept, cancelled parent")
        problem("of an old job", "old")
        problem("kept, in use", "kept, recent")
        problem("kept, recent", created_at=recent)
    everything = stored(tables.jobs.c.id)
    assert operate(tmp_path, deployment, "prune", "--days", 7, "--dry-run") == "Would delete 2 jobs.\n"
    assert stored(tables.jobs.c.id) == everything
    assert operate(tmp_path, deployment, "prune", "--days", 7) == "Deleted 2 jobs.\n"
    kept = {id for id in everything if id.startswith("kept")}
    assert stored(tables.jobs.c.id) == stored(tables.outputs.c.job_id) == kept
    assert operate(tmp_path, deployment, "prune", "--days", 7, "--problems") == "Deleted 0 jobs, 1 problem.\n"
    assert stored(tables.problems.c.id) == {"kept, in use", "kept, recent"}
    database.engine.dispose()


def test_a_service_prunes_by_itself_if_told_to(tmp_path):
    with Service(tmp_path, {"METAVMC_KEEP_DAYS": "1e-6"}, workers=0) as service:
        ended, waiting = service.submit(script()), service.submit(script())
        service.http.post(f"/v1/jobs/{ended}/cancel")
        wait_until(lambda: [job["id"] for job in service.get("/v1/jobs")["items"]] == [waiting])
