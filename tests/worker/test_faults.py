"""Workers, services, brokers, databases and disks that die, freeze, fill up or repeat themselves."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from tests.harness import (
    SCRIPTED_ENGINE,
    Postgres,
    Redis,
    Relay,
    Service,
    SmallDisk,
    Worker,
    script,
    wait_until,
)

from metavmc_service.broker import WAKE_TASK, celery_app
from metavmc_service.settings import Settings

HASTY = SCRIPTED_ENGINE | {"METAVMC_LEASE_SECONDS": "2", "METAVMC_CHECKPOINT_SECONDS": "0.1"}


def assert_ran_once(service, id, steps, attempts):
    """Gives the step from which the last attempt went on."""
    result = service.result(id)
    assert service.job(id)["attempts"] == attempts
    assert service.steps(id) == list(range(steps))
    made = [start["id"] for start in service.get("/v1/initializations")["items"] if start["job_id"] == id]
    assert made == [result["initialization"]["id"]]
    return result["best_step"]


@contextmanager
def with_redis(postgres, **settings):
    with Redis() as broker:
        urls = {"METAVMC_DATABASE_URL": postgres.new_database(), "METAVMC_BROKER_URL": broker.url}
        yield broker, SCRIPTED_ENGINE | urls | {"METAVMC_LOG_LEVEL": "debug"} | settings


def heard(*processes):
    return sum(process.log.count("A message has come") for process in processes)


def redelivery(postgres, data):
    """Gives how often the job's one message came again."""
    with (
        with_redis(postgres, METAVMC_BROKER_VISIBILITY_SECONDS="5", METAVMC_THREADS="1") as (_, env),
        Worker(data, env) as busy,
        Service(data, env, workers=0) as service,
    ):
        busy.ready()
        id = service.submit(script(steps=3000))
        wait_until(lambda: heard(busy))
        with Worker(data, env) as idle:
            assert assert_ran_once(service, id, 3000, attempts=1) == 0
            assert (busy.log + idle.log).count(f"{id}: running") == 1
            return heard(idle)


def long_outage(postgres, data):
    with with_redis(postgres) as (broker, env), Service(data, env) as service:
        service.run(script())
        # The broker goes while the worker holds a message, whose ack is then lost.
        service.reach_step(service.submit(script(steps=100)), 1)
        broker.stop()
        back_at = time.monotonic() + 30
        service.http.timeout = 5
        id = service.submit(script(steps=5))
        assert service.http.get("/readyz").status_code == 503
        while time.monotonic() < back_at:
            assert service.get("/v1/jobs")["items"][0]["id"] == id
            time.sleep(1)
        broker.start()
        service.http.timeout = 60
        assert service.http.get("/readyz").status_code == 200
        assert_ran_once(service, id, 5, attempts=1)
        before = heard(service)
        wait_until(lambda: service.run(script()) and heard(service) > before)


def two_restarts(postgres, data):
    ring = {"type": "maxcut", "n": 5, "edges": [[i, (i + 1) % 5] for i in range(5)]}
    with with_redis(postgres, PYTHONPATH="") as (broker, env), Service(data, env) as service:
        service.wait_for(service.workers)
        time.sleep(0.5)
        for _ in range(2):
            broker.crash()
            broker.start()
            time.sleep(1)
        id = service.submit({"kind": "fine_tune", "problems": [ring]})
        assert service.job(id, wait=60)["status"] == "succeeded"
        assert service.result(id)["problems"][0]["value"] == 4
        wait_until(lambda: heard(service))
        assert service.log.count("A worker is ready") == 1


@pytest.fixture(scope="module", autouse=True)
def slow(request, tmp_path_factory):
    """Stories of Redis that mostly wait. They run beside the other tests, and the last three report them."""
    wanted = {item.name.rpartition("_through_")[2] for item in request.session.items}
    stories = [story for story in (redelivery, long_outage, two_restarts) if story.__name__ in wanted]
    with ThreadPoolExecutor() as pool:
        yield {
            story: pool.submit(story, request.getfixturevalue("postgres"), tmp_path_factory.mktemp("slow"))
            for story in stories
        }


def test_processes_that_start_together_build_one_schema_and_run_a_job_once(deployment, tmp_path):
    env = deployment | SCRIPTED_ENGINE
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(tmp_path, env)) for _ in range(3)]
        service = stack.enter_context(Service(tmp_path, env, workers=0))
        for worker in workers:
            worker.ready()
        assert len(service.get("/v1/initializations", name="builtin")["items"]) == 1
        assert len(service.workers()) == 3

        id = service.submit(script(steps=60))
        with celery_app(Settings(broker_url=env.get("METAVMC_BROKER_URL")), tmp_path) as app:
            for _ in range(10):  # The job's message, delivered again and again.
                app.send_task(WAKE_TASK)
        assert_ran_once(service, id, 60, attempts=1)
        logs = "".join(process.log for process in (service, *workers))
    assert logs.count(f"{id}: running") == 1
    assert "Traceback" not in logs
    assert "warning" not in logs.lower()


def test_a_job_resumes_after_the_whole_service_is_killed(deployment, tmp_path):
    with Service(tmp_path, deployment | HASTY) as service:
        id = service.submit(script(steps=200))
        service.reach_step(id, 50)
        service.kill()
    with Service(tmp_path, deployment | HASTY) as service:
        assert service.steps(id)[:50] == list(range(50))
        assert assert_ran_once(service, id, 200, attempts=2) >= 30


def test_a_job_outlasts_the_api_a_stopped_worker_and_a_killed_one(deployment, tmp_path):
    env = deployment | HASTY
    with ExitStack() as stack:
        worker = stack.enter_context(Worker(tmp_path, env))
        with Service(tmp_path, env, workers=0) as service:
            id = service.submit(script(steps=100))
            service.reach_step(id, 1)
            service.kill()
        service = stack.enter_context(Service(tmp_path, env, workers=0))
        assert assert_ran_once(service, id, 100, attempts=1) == 0

        id = service.submit(script(steps=200))
        service.reach_step(id, 1)
        assert worker.stop() == 0
        job = service.job(id)
        assert (job["status"], job["attempts"]) == ("queued", 1)
        assert job["progress"]["stage"].startswith("waiting for a worker: none is ready")
        assert service.workers() == []

        with Worker(tmp_path, env) as worker:
            service.reach_step(id, max(50, job["progress"]["step"] + 1))
            worker.kill()
        # With no worker at all, the API takes the job back.
        wait_until(lambda: service.job(id)["status"] == "queued" and not service.workers())
        assert service.steps(id)[:50] == list(range(50))
        with Worker(tmp_path, env):
            assert assert_ran_once(service, id, 200, attempts=2) >= 30


def test_a_job_that_kills_every_worker_fails_and_spares_the_next(deployment, tmp_path):
    with Service(tmp_path, deployment | HASTY | {"METAVMC_MAX_ATTEMPTS": "2"}) as service:
        killer, small = service.submit(script("kill worker")), service.submit(script())
        job = service.job(killer, wait=100)
        assert (job["status"], job["attempts"]) == ("failed", 2)
        assert "its worker stopped answering" in job["error"]
        assert_ran_once(service, small, 1, attempts=1)


@pytest.mark.parametrize(
    ("deployment", "fault"),
    [("embedded", "paused"), ("postgres", "paused"), ("postgres", "cut off")],
    indirect=["deployment"],
)
def test_a_worker_that_is_away_past_its_lease_writes_nothing(deployment, fault, tmp_path, request):
    env = own = deployment | HASTY | {"METAVMC_CHECKPOINT_SECONDS": "100"}
    with ExitStack() as stack:
        if fault == "cut off":
            relay = stack.enter_context(Relay(request.getfixturevalue("postgres").port))
            own = env | {"METAVMC_DATABASE_URL": relay.route(env["METAVMC_DATABASE_URL"])}
        away = stack.enter_context(Worker(tmp_path, own))
        service = stack.enter_context(Service(tmp_path, env, workers=0))
        id = service.submit(script(steps=100))
        service.reach_step(id, 1)  # It has just ended a write, so it holds no lock.
        relay.cut() if fault == "cut off" else away.signal_group(signal.SIGSTOP)
        with Worker(tmp_path, env):
            result = service.result(id)
        relay.mend() if fault == "cut off" else away.signal_group(signal.SIGCONT)
        wait_until(lambda: "given to another worker" in away.log)
        assert service.result(id) == result
        assert_ran_once(service, id, 100, attempts=2)
        assert_ran_once(service, service.submit(script()), 1, attempts=1)  # It is back at work.


def test_a_compute_process_that_hangs_is_replaced_and_goes_with_its_worker(tmp_path):
    env = HASTY | {"METAVMC_LEASE_SECONDS": "1"}
    with Worker(tmp_path, env) as worker, Service(tmp_path, env, workers=0) as service:
        id = service.submit(script(steps=60))
        service.reach_step(id, 1)
        os.kill(worker.compute_process(), signal.SIGSTOP)
        assert assert_ran_once(service, id, 60, attempts=2) > 0
        assert "the compute process hung" in worker.log
        worker.process.kill()
        wait_until(lambda: not worker.members(), 10)


def test_a_job_outlasts_a_crash_of_the_database(tmp_path):
    with Postgres() as database, with_redis(database) as (_, env), Service(tmp_path, env | HASTY) as service:
        id = service.submit(script(steps=300))
        service.reach_step(id, 5)
        with ThreadPoolExecutor() as pool:
            held = pool.submit(service.job, id, wait=100)
            streamed = pool.submit(service.http.get, f"/v1/jobs/{id}/events")
            service.reach_step(id, 50)
            database.crash()
            assert service.http.get(f"/v1/jobs/{id}").status_code == 503
            time.sleep(2.5)  # Longer than the lease.
            database.start()
        assert held.result()["status"] == "succeeded"
        assert streamed.result().text.count("event: metric") == 300
        assert assert_ran_once(service, id, 300, attempts=1) == 0
    assert Postgres.password not in service.log


def test_the_brokers_folder_may_be_deleted(tmp_path):
    with Service(tmp_path, SCRIPTED_ENGINE | {"METAVMC_LOG_LEVEL": "debug"}) as service:
        service.run(script())
        wait_until(lambda: heard(service))
        shutil.rmtree(tmp_path / "broker")
        (tmp_path / "broker").mkdir(exist_ok=True)
        (tmp_path / "broker" / "torn.metavmc.msg").touch()
        before = heard(service)
        service.run(script())
        wait_until(lambda: heard(service) > before)


@pytest.mark.parametrize("kind", ["embedded", "postgres"])
def test_a_full_disk_gives_clear_errors_and_leaves_the_data_whole(kind, tmp_path):
    with ExitStack() as stack:
        if kind == "embedded":
            disk = stack.enter_context(SmallDisk(tmp_path / "small", 40))
            service = stack.enter_context(Service(disk.folder, HASTY, disk=disk))
        else:
            database = stack.enter_context(Postgres(disk_mb=40))
            disk, (_, env) = database.disk, stack.enter_context(with_redis(database))
            service = stack.enter_context(Service(tmp_path, env | HASTY))
        earlier = service.run(script(steps=3))
        id = service.submit(script("hoard", steps=200, tasks=2))
        service.reach_step(id, 20)
        with disk.full():
            large = {"type": "maxcut", "n": 200_001, "edges": [[i, i + 1, i + 0.5] for i in range(200_000)]}
            refused = service.http.post("/v1/jobs", json={"kind": "fine_tune", "problems": [large]})
            assert refused.status_code == 507
            assert "disk is full" in refused.json()["detail"]
            service.wait_for(lambda: f"{id}: cannot store" in service.log)
            assert service.result(earlier["job_id"]) == earlier
        job = service.job(id, wait=60)
        assert job["status"] == "failed"
        assert "disk is full" in job["error"]
        assert len(service.get("/v1/jobs")["items"]) == 2
        assert service.get("/v1/problems")["items"] == []
        service.http.post(f"/v1/jobs/{id}/resume")
        assert assert_ran_once(service, id, 200, attempts=1) > 0


def test_a_killed_job_gives_the_result_of_an_unbroken_run(deployment, tmp_path):
    problems = [{"ensemble": {"type": "sk", "n": 40}, "count": 1}]
    spec = {"kind": "fine_tune", "problems": problems, "initialization": "random", "steps": 15_000, "seed": 1}
    env = deployment | HASTY | {"PYTHONPATH": ""}
    with Worker(tmp_path, env) as doomed, Service(tmp_path, env, workers=0) as service:
        id = service.submit(spec)
        unbroken = service.result(id)
        curves = service.get(f"/v1/jobs/{id}/metrics")

        id = service.submit(spec)
        service.reach_step(id, 5000)
        doomed.kill()
        with Worker(tmp_path, env):
            result = service.result(id)
        assert service.job(id)["attempts"] == 2
        assert result["problems"] == unbroken["problems"]
        assert service.get(f"/v1/jobs/{id}/metrics") == curves


def test_a_long_job_runs_once_through_redelivery(slow):
    assert slow[redelivery].result() >= 1


def test_the_api_answers_through_long_outage(slow):
    slow[long_outage].result()


def test_an_idle_worker_keeps_hearing_through_two_restarts(slow):
    slow[two_restarts].result()


def test_an_error_in_the_worker_itself_is_named_at_once(tmp_path):
    with Service(tmp_path, SCRIPTED_ENGINE | {"METAVMC_MAX_ATTEMPTS": "1"}) as service:
        job = service.job(service.submit(script("baffle")), wait=60)
        assert (job["status"], "an error of its own (AttributeError)" in job["error"]) == ("failed", True)
        assert any("Traceback" in line and job["id"] in line for line in service.log.splitlines())
