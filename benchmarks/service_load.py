"""The service under load, on Postgres and Redis: `python -m benchmarks.service_load crowd|scaling|writes`.

crowd    Latency with 100,000 jobs stored and 200 clients waiting.
scaling  Two workers of one core each against one, on a batch of jobs and on one job with many problems.
writes   What a job costs the database, from Postgres's own counters.
"""

import asyncio
import os
import random
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psycopg
from benchmarks.service import TINY, timed
from tests.harness import Postgres, Redis, Service, Worker

from metavmc_service.db import tables

STORED, WAITING, ROUNDS = 100_000, 200, 400


@contextmanager
def deployment(workers):
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database()
        env = {"METAVMC_DATABASE_URL": url, "METAVMC_BROKER_URL": stack.enter_context(Redis()).url}
        data = stack.enter_context(tempfile.TemporaryDirectory())
        service = stack.enter_context(Service(data, env, workers))
        yield service, stack.enter_context(psycopg.connect(url, autocommit=True))


def store_copies(database, id):
    """Fill the database with copies of a job that has succeeded, each with its result."""
    kept = ", ".join(column.name for column in tables.jobs.c if column.name not in ("seq", "id"))
    numbers = f"generate_series(1, {STORED}) AS number"
    database.execute(f"INSERT INTO jobs (id, {kept}) SELECT md5(number::text), {kept} FROM jobs, {numbers}")
    database.execute(
        f"INSERT INTO outputs SELECT md5(number::text), name, format_version, content FROM outputs, {numbers}"
        " WHERE job_id = %s AND name = 'result'",
        [id],
    )
    database.execute("VACUUM ANALYZE")
    database.execute("CHECKPOINT")
    return [id for (id,) in database.execute("SELECT id FROM jobs ORDER BY random() LIMIT 2000")]


async def keep_waiting(url, ids):
    """Each client asks again every 5 to 15 s. Bare sockets keep their cost out of the measurement."""

    async def client(id):
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                line = f"GET /v1/jobs/{id}?wait={random.uniform(5, 15):.2f} HTTP/1.1"
                writer.write(f"{line}\r\nHost: {url.netloc}\r\n\r\n".encode())
                await reader.readuntil(b'"finished_at":null}')

    await asyncio.gather(*map(client, ids))


def crowd():
    with deployment(workers=1) as (service, database):
        ids = store_copies(database, service.run(TINY)["job_id"])
        awaited = [service.submit(TINY | {"device": "cuda"}) for _ in range(WAITING)]  # No worker takes them.
        waiting = keep_waiting(urlsplit(service.url), awaited)
        threading.Thread(target=asyncio.run, args=(waiting,), daemon=True).start()
        time.sleep(2)

        def get(path, **params):
            return service.http.get(path, params=params).raise_for_status()

        actions = {
            "Read a job": lambda: get(f"/v1/jobs/{random.choice(ids)}"),
            "Read a result": lambda: get(f"/v1/jobs/{random.choice(ids)}/result"),
            "List 100 jobs": lambda: get("/v1/jobs"),
            "List 100 jobs from anywhere": lambda: get("/v1/jobs", cursor=random.randrange(STORED)),
            "List the queued jobs": lambda: get("/v1/jobs", status="queued"),
            "List a kind that has no jobs": lambda: get("/v1/jobs", kind="study"),
            "List the workers": lambda: get("/v1/workers"),
            "Submit a job, which then runs": lambda: service.submit(TINY),
        }
        seconds = np.array([[timed(action)[0] for action in actions.values()] for _ in range(ROUNDS)])
        for name, (median, high) in zip(actions, 1000 * np.percentile(seconds, [50, 99], 0).T, strict=True):
            print(f"{name:32} median {median:5.1f} ms, 99th percentile {high:5.1f} ms")


def scaling():
    def graphs(count):
        return [{"ensemble": {"type": "erdos_renyi", "n": 100}, "count": count}]

    job = {"kind": "fine_tune", "initialization": "random", "steps": 300, "seed": 0}
    loads = {
        "24 jobs of 300 steps": [job | {"problems": graphs(8)}] * 24,
        "192 problems, 300 steps": [job | {"problems": graphs(192)}],
        "8 jobs of 2,000 steps": [job | {"problems": graphs(8), "steps": 2000}] * 8,
        "64 problems, 2,000 steps": [job | {"problems": graphs(64), "steps": 2000}],
    }
    with deployment(workers=0) as (service, _), ExitStack() as stack:

        def finish(specs):
            return [service.result(id) for id in [service.submit(spec) for spec in specs]]

        seconds = []
        for core in sorted(os.sched_getaffinity(0))[:2]:
            stack.enter_context(Worker(service.data, service.env, cores=core)).ready()
            finish([job | {"problems": graphs(8)}] * 4)
            seconds.append(
                {name: timed(lambda specs=specs: finish(specs))[0] for name, specs in loads.items()}
            )
    one, two = seconds
    for name in loads:
        print(
            f"{name:26} one worker {one[name]:5.1f} s, two {two[name]:5.1f} s: {one[name] / two[name]:.2f}x"
        )


def usage(database):
    """Running totals of commits that wrote, kilobytes of log, CPU milliseconds, and seconds."""
    postmaster = (
        Path(database.execute("SHOW data_directory").fetchone()[0], "postmaster.pid").read_text().split()[0]
    )
    pids = [postmaster, *Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()]
    nanoseconds = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids)
    commits, log = database.execute(
        "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0'"
    ).fetchone()
    return np.array([commits, float(log) / 1000, nanoseconds / 1e6, time.monotonic()])


def writes():
    def show(name, cost):
        print(
            f"{name:44} {cost[0]:5.1f} commits, {cost[1]:7.1f} kB of log, {cost[2]:5.2f} ms of CPU",
            flush=True,
        )

    with deployment(workers=1) as (service, database):
        for _ in range(20):
            service.run(TINY)
        before = usage(database)
        time.sleep(10)
        idle = (spent := usage(database) - before) / spent[3]
        show("An idle worker and the API, a second", idle)

        before = usage(database)
        for _ in range(300):
            service.run(TINY)
        show(
            "A tiny job, with its client's reads",
            ((spent := usage(database) - before) - idle * spent[3]) / 300,
        )

        graph = {"ensemble": {"type": "erdos_renyi", "n": 800, "p": 0.06}}
        stepping = {"problems": [{"ensemble": {"type": "sk", "n": 100}}], "steps": 10**7, "refine": False}
        for name, fields in (("anneals", {"problems": [graph]}), ("reports every step", stepping)):
            before = usage(database)
            result = service.run({"kind": "fine_tune", "time_limit": 11, "bound": False, "seed": 0} | fields)
            cost = ((spent := usage(database) - before) - idle * spent[3]) / result["timing"][
                "compute_seconds"
            ]
            show(f"A job that {name}, a second", cost + idle)
        (connections,) = database.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        ).fetchone()
        print(f"The worker and the API hold {connections - 1} connections")


if __name__ == "__main__":
    {"crowd": crowd, "scaling": scaling, "writes": writes}[sys.argv[1]]()
