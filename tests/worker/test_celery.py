"""Jobs run inside Celery tasks, which Celery's own tools can see."""

import json
from contextlib import suppress

from celery import Celery
from tests.harness import SCRIPTED_ENGINE, Redis, Service, Worker, script, wait_until


def starts(process):
    """The log's records of the jobs that began, in order."""
    return [
        record for record in map(json.loads, process.log.splitlines()) if ": running" in record["message"]
    ]


def test_each_job_has_a_task_and_the_database_decides_the_order(deployment, tmp_path):
    env = deployment | SCRIPTED_ENGINE
    with Service(tmp_path, env, workers=0) as service:
        # More than the broker keeps messages for.
        ids = [service.submit(script(priority=priority)) for priority in range(20)]
        with Worker(tmp_path, env) as worker:
            service.result(ids[0])
            service.run(script("parent of count", tasks=2))
    assert [record["job_id"] for record in starts(worker)[:20]] == ids[::-1]
    assert len({record.get("task_id") for record in starts(worker)} - {None}) == len(starts(worker)) == 24


def test_celerys_tools_see_the_workers_and_their_tasks(redis_url, tmp_path):
    env = SCRIPTED_ENGINE | {"METAVMC_BROKER_URL": redis_url}
    events = {}

    def has_heard(kind):
        with suppress(TimeoutError):
            listening.drain_events(timeout=0.1)
        return kind in events

    with (
        Celery(broker=redis_url, set_as_current=False) as app,
        app.connection() as connection,
        # As Flower listens.
        app.events.Receiver(
            connection, {"*": lambda event: events.update({event["type"]: event})}
        ).consumer_context() as (listening, _, _),
        Worker(tmp_path, env) as first,
        Worker(tmp_path, env) as second,
        Service(tmp_path, env, workers=0) as service,
    ):
        wait_until(lambda: has_heard("worker-heartbeat"))
        inspect = app.control.inspect(limit=2)
        wait_until(lambda: len(inspect.ping() or ()) == 2)
        wait_until(lambda: len(app.control.enable_events(reply=True, limit=2)) == 2)  # As Flower does.
        id = service.submit(script(steps=10**6))
        service.reach_step(id, 1)
        (start,) = starts(first) + starts(second)
        expected = {worker["id"]: [] for worker in service.workers()} | {
            start["worker_id"]: [start["task_id"]]
        }

        def active():
            found = (inspect.active() or {}).items()
            return {name.partition("@")[0]: [task["id"] for task in tasks] for name, tasks in found}

        wait_until(lambda: active() == expected)
        service.http.post(f"/v1/jobs/{id}/cancel")
        wait_until(lambda: has_heard("task-succeeded") and id in str(events))
        assert "task-started" in events

        app.control.shutdown()
        assert first.process.wait(30) == second.process.wait(30) == 0


def test_jobs_run_while_the_broker_is_frozen_and_in_tasks_again_after(tmp_path):
    with (
        Redis() as broker,
        Service(tmp_path, SCRIPTED_ENGINE | {"METAVMC_BROKER_URL": broker.url}) as service,
    ):
        service.run(script())
        with broker.frozen():
            service.run(script())
            assert "broker" in service.http.get("/readyz").json()["detail"]
        assert starts(service)[-1]["task_id"] is None
        wait_until(lambda: service.run(script()) and starts(service)[-1]["task_id"])
