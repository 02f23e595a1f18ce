"""Workers, brokers and databases that die, freeze or repeat themselves."""

import signal
import time
from contextlib import ExitStack

from tests.harness import SCRIPTED_ENGINE, Postgres, Redis, Service, Worker, script, wait_until

from metavmc_service.broker import WAKE_TASK, celery_app
from metavmc_service.settings import Settings

HASTY = SCRIPTED_ENGINE | {"METAVMC_LEASE_SECONDS": "2", "METAVMC_CHECKPOINT_SECONDS": "0.1"}


def test_processes_that_start_together_build_one_schema_and_run_a_job_once(deployment, tmp_path):
    env = deployment | SCRIPTED_ENGINE
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(tmp_path, env)) for _ in range(3)]
        service = stack.enter_context(Service(tmp_path, env, workers=0))
        for worker in workers:
            worker.ready()
        assert len(service.get("/v1/initializations", name="builtin")["items"]) == 1

        id = service.submit(script(steps=100))
        with celery_app(Settings(broker_url=env.get("METAVMC_BROKER_URL")), tmp_path) as app:
            for _ in range(10):  # The job's message, delivered again and again.
                app.send_task(WAKE_TASK)
        assert service.result(id)["initialization"]["version"] == 1
        assert service.steps(id) == list(range(100))
        logs = "".join(process.log for process in (service, *workers))
    assert logs.count(f"{id}: running") == 1
    assert "Traceback" not in logs
    assert "WARNING" not in logs


def test_a_job_resumes_after_the_whole_service_is_killed(deployment, tmp_path):
    with Service(tmp_path, deployment | HASTY) as service:
        id = service.submit(script(steps=200))
        service.reach_step(id, 50)
        service.kill()
    with Service(tmp_path, deployment | HASTY) as service:
        assert service.steps(id)[:50] == list(range(50))
        assert service.result(id)["best_step"] >= 30
        assert service.job(id)["attempts"] == 2
        assert service.steps(id) == list(range(200))


def test_a_worker_frozen_past_its_lease_writes_nothing(deployment, tmp_path):
    env = deployment | HASTY | {"METAVMC_CHECKPOINT_SECONDS": "100"}
    with Worker(tmp_path, env) as frozen, Service(tmp_path, env, workers=0) as service:
        id = service.submit(script(steps=100))
        service.reach_step(id, 1)  # It has just ended a write, so it holds no lock.
        frozen.signal_group(signal.SIGSTOP)
        with Worker(tmp_path, env):
            result = service.result(id)
        frozen.signal_group(signal.SIGCONT)
        wait_until(lambda: "given to another worker" in frozen.log)
        assert service.result(id) == result
        assert service.steps(id) == list(range(100))
        assert len(service.get("/v1/initializations", name="count")["items"]) == 1


def test_a_killed_worker_takes_its_compute_process_along(tmp_path):
    with Worker(tmp_path, SCRIPTED_ENGINE) as worker:
        assert len(worker.ready().members()) == 2
        worker.process.kill()
        wait_until(lambda: not worker.members(), 10)


def test_jobs_outlast_the_broker_and_the_database(tmp_path):
    with Postgres() as database, Redis() as broker:
        env = HASTY | {"METAVMC_DATABASE_URL": database.new_database(), "METAVMC_BROKER_URL": broker.url}
        with Service(tmp_path, env) as service:
            service.run(script())
            broker.stop()
            assert service.http.get("/readyz").status_code == 503
            assert service.run(script())["stop_reason"] == "completed"
            broker.start()
            assert service.http.get("/readyz").status_code == 200

            id = service.submit(script(steps=300))
            service.reach_step(id, 5)
            database.stop()
            assert service.http.get(f"/v1/jobs/{id}").status_code == 503
            time.sleep(2.5)  # Longer than the lease.
            database.start()
            assert service.result(id)["best_step"] == 0
            assert service.job(id)["attempts"] == 1
            assert service.steps(id) == list(range(300))
    assert Postgres.password not in service.log
