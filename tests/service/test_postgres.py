"""Postgres as operators set it up, and as it fails: other encodings, PgBouncer, a frozen server."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy.exc import OperationalError
from tests.harness import SCRIPTED_ENGINE, PgBouncer, Postgres, Redis, Service, script, wait_until

from metavmc_service.db import migrate
from metavmc_service.db.database import Database, is_passing

pytestmark = pytest.mark.timeout(120)

HASTY = "?connect_timeout=2"


def test_sql_ascii_holds_any_text(postgres, tmp_path, operate):
    env = {"METAVMC_DATABASE_URL": postgres.new_database("SQL_ASCII"), "PGCLIENTENCODING": "LATIN1"}
    operate(tmp_path, env, "tokens", "create", "自旋")
    assert "自旋" in operate(tmp_path, env, "tokens", "list")


def test_a_narrow_encoding_is_refused_and_its_data_can_move(postgres, tmp_path, operate, monkeypatch):
    old, new = ({"METAVMC_DATABASE_URL": postgres.new_database(name)} for name in ("LATIN1", "UTF8"))
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(migrate, "_check_encoding", lambda _: None, raising=False)
        operate(tmp_path, old, "tokens", "create", "Zoë")
    assert "encoding LATIN1" in operate(tmp_path, old, "tokens", "list", code=1)
    operate(tmp_path, old, "backup", tmp_path / "backup")
    operate(tmp_path, new, "restore", tmp_path / "backup")
    assert "Zoë" in operate(tmp_path, new, "tokens", "list")


def test_jobs_and_backups_work_through_pgbouncer(postgres, tmp_path, operate):
    with PgBouncer(postgres, tmp_path) as pooler:
        url = pooler.route(postgres.new_database())
        env = {"METAVMC_DATABASE_URL": url}
        with Service(tmp_path, env | SCRIPTED_ENGINE) as service:
            for _ in range(8):
                assert service.run(script())["stop_reason"] == "completed"
        assert '"warning"' not in service.log
        assert "8 jobs" in operate(tmp_path, env, "backup", tmp_path / "backup")
        with psycopg.connect(url) as other:  # It gets a session that the service has used.
            assert other.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)


def test_a_slow_statement_is_waited_for(postgres_url, tmp_path):
    with Database(postgres_url + HASTY, tmp_path).write() as connection:
        assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(2.5)").scalar() == 1


@pytest.fixture(scope="module")
def freezable():
    with Postgres() as server:
        yield server


def test_a_frozen_session_is_replaced(freezable, tmp_path):
    database = Database(freezable.new_database() + HASTY, tmp_path)
    before = database.now()
    with freezable.frozen(listener=False):
        assert database.now() > before


def test_all_get_an_answer_while_the_servers_are_frozen_and_go_on_after(freezable, tmp_path, operate):
    def status(path):
        return service.http.get(path, timeout=40).status_code

    def in_mid_transaction(connection):
        with pytest.raises(OperationalError, match="does not answer") as failure:
            connection.exec_driver_sql("SELECT 1")
        return is_passing(failure.value)

    url = freezable.new_database() + HASTY
    with Redis() as broker, PgBouncer(freezable, tmp_path) as pooler, ThreadPoolExecutor(70) as pool:
        env = {"METAVMC_DATABASE_URL": url, "METAVMC_BROKER_URL": broker.url, "METAVMC_TOKEN": "t"}
        with Service(tmp_path, env | SCRIPTED_ENGINE) as service:
            id = service.submit(script(steps=100))
            service.reach_step(id, 1)
            held = pool.submit(service.job, id, wait=100)
            connections = [Database(each, tmp_path).read() for each in (url, pooler.route(url))]
            time.sleep(0.2)
            with freezable.frozen(), broker.frozen():
                # More requests than the API has connections or threads.
                replies = pool.map(status, ["/metrics", "/readyz", *[f"/v1/jobs/{id}"] * 60])
                broken = pool.map(in_mid_transaction, connections)
                assert "database failed" in operate(tmp_path, env, "tokens", "list", code=3)
                assert list(replies) == [200] + [503] * 61
                assert list(broken) == [True, True]
            wait_until(lambda: status("/readyz") == 200)
            assert (held.result()["status"], held.result()["attempts"]) == ("succeeded", 1)
