"""SQLite and the temporary folder on a disk of 24 MB."""

import pytest
from tests.harness import SCRIPTED_ENGINE, Service, SmallDisk, script, wait_until

SETTINGS = SCRIPTED_ENGINE | {"METAVMC_CHECKPOINT_SECONDS": "0.01"}


def hoard(megabytes):
    """A job whose checkpoints are this large."""
    return script("hoard", steps=10**6, tasks=4 * megabytes)


def path(n):
    return {"type": "maxcut", "n": n + 1, "edges": [[i, i + 1, i + 0.5] for i in range(n)]}


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "small", 24) as disk:
        yield disk


def used_mb(disk):
    return sum(file.stat().st_size for file in disk.seen(disk.folder).glob("metavmc.sqlite*")) / 2**20


def test_a_job_whose_data_does_not_fit_fails_alone(disk):
    with Service(disk.folder, SETTINGS, disk=disk) as service:
        # The first does not fit the log. The second does, but then not the database file.
        for megabytes in (30, 14):
            job = service.job(service.submit(hoard(megabytes)), wait=30)
            assert job["status"] == "failed"
            assert "disk is full" in job["error"]
            assert used_mb(disk) < 2
            assert service.http.get("/readyz").status_code == 200
        assert service.run(script())["stop_reason"] == "completed"


def test_deleting_makes_room_on_a_disk_that_uploads_have_filled(disk):
    with Service(disk.folder, workers=0, disk=disk) as service:
        stored = []
        while (reply := service.http.post("/v1/problems", json=path(60_000 + len(stored)))).is_success:
            stored.append(reply.json()["id"])
        assert reply.status_code == 507
        assert len(stored) > 5
        for id in stored:
            assert service.http.delete(f"/v1/problems/{id}").status_code == 204
        assert service.http.post("/v1/problems", json=path(300_000)).status_code == 201


def test_the_service_starts_and_deletes_on_a_disk_that_others_have_filled(disk):
    env = {"TMPDIR": str(disk.folder)}
    with Service(disk.folder, env, workers=0, disk=disk) as service:
        id = service.submit(script())
        service.kill()
    with disk.full(), Service(disk.folder, env, workers=0, disk=disk) as service:
        ready = service.http.get("/readyz")
        assert (ready.status_code, "disk is full" in ready.text) == (503, True)
        assert service.http.post("/v1/problems", json=path(20_000)).status_code == 507
        assert service.http.post("/v1/problems", content=(b" " * 999 for _ in range(9000))).status_code == 507
        assert service.http.delete(f"/v1/jobs/{id}").status_code == 204

        disk.seen(disk.folder / "ballast").write_bytes(b"")
        wait_until(lambda: service.http.get("/readyz").status_code == 200)
        assert service.http.post("/v1/problems", json=path(20_000)).status_code == 201
