import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from tests.harness import SCRIPTED_ENGINE, Service, script, wait_until


def test_a_backup_under_load_restores_into_the_other_database(deployment, request, tmp_path, operate):
    other = {} if deployment else {"METAVMC_DATABASE_URL": request.getfixturevalue("postgres_url")}
    file, old, new = tmp_path / "backup", tmp_path / "old", tmp_path / "new"
    settings = SCRIPTED_ENGINE | {"METAVMC_CHECKPOINT_SECONDS": "0.05", "METAVMC_TOKEN": "t"}
    token = operate(old, deployment, "tokens", "create", "ada").split()[0]
    done = threading.Event()

    def keep_submitting():
        """Each job comes with a problem of its own, so a torn copy would hold one without the other."""
        for weight in range(1, 10_000):
            if done.wait(0.01):
                return
            problem = {"type": "maxcut", "n": 2, "edges": [[0, 1, weight]]}
            service.submit({"kind": "fine_tune", "problems": [problem], "device": "cuda"})

    with Service(old, deployment | settings) as service, ThreadPoolExecutor(1) as pool:
        ended = service.run(script("parent of count", steps=3, tasks=2))["job_id"]
        paths = [f"/v1/jobs/{ended}{part}" for part in ("", "/result", "/artifacts/log.txt")]
        paths += [f"/v1/jobs?parent={ended}", "/v1/initializations/count/export"]
        before = [service.http.get(path).content for path in paths]
        running = service.submit(script("long", steps=100_000))
        service.reach_step(running, 50)
        load = pool.submit(keep_submitting)
        try:
            wait_until(lambda: service.get("/v1/problems")["items"])
            operate(old, deployment, "backup", file)
        finally:
            done.set()
        load.result()
        assert "nothing is overwritten" in operate(old, deployment, "backup", file, code=2)
        assert "nothing is overwritten" in operate(old, deployment, "restore", file, code=2)
    assert file.stat().st_mode & 0o777 == 0o600

    with Service(new, other | settings) as service:
        operate(new, other, "restore", file)
        service.http.headers["Authorization"] = f"Bearer {token}"
        wait_until(lambda: service.http.get("/v1/me").status_code == 200)
        assert [service.http.get(path).content for path in paths] == before
        waiting = service.get("/v1/jobs", kind="fine_tune", limit=1000)["items"]
        assert len(waiting) == len(service.get("/v1/problems", limit=1000)["items"]) > 0
        service.reach_step(running, service.job(running)["progress"]["step"] + 1)
        service.http.post(f"/v1/jobs/{running}/cancel")
        assert service.job(running, wait=60)["attempts"] == 1
        assert service.get(f"/v1/jobs/{running}/result")["best_step"] >= 30
        assert service.run(script("count"))["initialization"]["version"] == 3


def made_newer(file):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (made_newer, "from a newer metavmc"),
        (lambda file: file.write_bytes(file.read_bytes()[:-5000]), "cut off"),
        (lambda file: file.write_text("CREATE TABLE jobs;\n" * 100), "not made by metavmc backup"),
        (lambda file: (file.parent / "metavmc.sqlite").replace(file), "not made by metavmc backup"),
    ],
)
def test_what_is_no_whole_backup_of_ours_is_refused(tmp_path, operate, spoil, words):
    file = tmp_path / "backup"
    assert "holds no database" in operate(tmp_path, {}, "backup", file, code=2)
    operate(tmp_path, {}, "tokens", "create", "ada")
    operate(tmp_path, {}, "backup", file)
    spoil(file)
    assert words in operate(tmp_path / "new", {}, "restore", file, code=1 if spoil is made_newer else 2)
    assert list((tmp_path / "new").iterdir()) == []
