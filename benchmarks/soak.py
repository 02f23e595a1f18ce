"""Jobs through faults: `python -m benchmarks.soak [embedded|postgres] [--jobs N] [--faults N] [--seed S]`.

Three workers run the tests' scripted engine while processes die, freeze and lose their network or their disk.
It fails if a job is lost, has two results or gets stuck, or if a process that lives throughout grows.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path

import httpx
from tests.harness import (
    SCRIPTED_ENGINE,
    Postgres,
    Redis,
    Relay,
    Service,
    SmallDisk,
    Worker,
    free_port,
    script,
    wait_until,
)

LEASE_SECONDS = 2
PAST_THE_LEASE = 1.5 * LEASE_SECONDS
STUCK_SECONDS = 120
CLIENTS = 16
DISK_MB = 400
MOST_GROWTH_MB = 8
HOLD_LOCK = """
import sqlite3, sys, time
(held := sqlite3.connect(sys.argv[1], 60)).execute("BEGIN IMMEDIATE")
time.sleep(float(sys.argv[2]))
"""
SETTINGS = SCRIPTED_ENGINE | {
    "METAVMC_LEASE_SECONDS": str(LEASE_SECONDS),
    "METAVMC_CHECKPOINT_SECONDS": "0.1",
    "METAVMC_TURN_SECONDS": "0.5",
    "METAVMC_MAX_ATTEMPTS": "100",
}


class Lab:
    """The deployment, and what can befall it. Worker 0 is never killed, so that its memory can be watched."""

    def __init__(self, kind, stack):
        self.ended_logs, self.port = [], free_port()
        self._locks = defaultdict(threading.Lock)
        self.data, self.env = Path(stack.enter_context(tempfile.TemporaryDirectory())), dict(SETTINGS)
        self.disk, self._mounted, self.relays = None, None, []
        self.faults = [
            self.kill_compute,
            self.kill_worker,
            self.stop_worker,
            self.pause_worker,
            self.kill_api,
        ]
        if kind == "postgres":
            self.database = stack.enter_context(Postgres(DISK_MB if SmallDisk.possible() else None))
            self.broker, self.disk = stack.enter_context(Redis()), self.database.disk
            self.env |= {
                "METAVMC_DATABASE_URL": self.database.new_database(),
                "METAVMC_BROKER_URL": self.broker.url,
            }
            self.relays = [stack.enter_context(Relay(self.database.port)) for _ in range(3)]
            self.faults += [self.crash_database, self.crash_broker, self.cut_off_worker]
        else:
            if SmallDisk.possible():
                self.disk = self._mounted = stack.enter_context(SmallDisk(self.data, DISK_MB))
            self.faults += [self.lock_database, self.empty_broker]
        self.faults += [self.fill_disk] if self.disk else []
        self.workers = [self._worker(index) for index in range(3)]
        self.api = self._api()
        stack.callback(lambda: [process.kill() for process in (self.api, *self.workers)])

    def _worker(self, index):
        url = self.env.get("METAVMC_DATABASE_URL")
        own = {"METAVMC_DATABASE_URL": self.relays[index].route(url)} if url else {}
        return Worker(self.data, self.env | own, disk=self._mounted)

    def _api(self):
        return Service(self.data, self.env, workers=0, port=self.port, disk=self._mounted)

    def _replace(self, index):
        """As a process manager does. A worker cannot start while the database is down or full."""
        while self.workers[index].process.poll() is not None or "is ready" not in self.workers[index].log:
            if self.workers[index].process.poll() is not None:
                self.ended_logs.append(self.workers[index].log)
                self.workers[index] = self._worker(index)
            time.sleep(0.1)

    def kill_compute(self, index):
        with self._locks[index or 1], suppress(ProcessLookupError):
            os.kill(wait_until(self.workers[index or 1].compute_process), signal.SIGKILL)
            time.sleep(1)

    def kill_worker(self, index):
        with self._locks[index or 1]:
            self.workers[index or 1].kill()
            self._replace(index or 1)

    def stop_worker(self, index):
        with self._locks[index or 2]:
            self.workers[index or 2].stop()
            self._replace(index or 2)

    def pause_worker(self, index):
        with self._locks[index]:
            self.workers[index].signal_group(signal.SIGSTOP)
            time.sleep(PAST_THE_LEASE)
            self.workers[index].signal_group(signal.SIGCONT)

    def cut_off_worker(self, index):
        with self._locks[index]:
            self.relays[index].cut()
            time.sleep(PAST_THE_LEASE)
            self.relays[index].mend()

    def kill_api(self, _):
        with self._locks["database"]:
            self.api.kill()
            self.ended_logs.append(self.api.log)
            self.api = self._api()

    def crash_database(self, index):
        with self._locks["database"]:
            self.database.crash()
            time.sleep(PAST_THE_LEASE if index == 0 else 0)
            self.database.start()

    def lock_database(self, index):
        seconds = PAST_THE_LEASE if index == 0 else 0.5
        command = [sys.executable, "-c", HOLD_LOCK, self.data / "metavmc.sqlite", str(seconds)]
        with self._locks["database"]:
            subprocess.run(self._mounted.around(command) if self._mounted else command, check=True)

    def fill_disk(self, _):
        with self._locks["database"], self.disk.full():
            time.sleep(1.5)

    def crash_broker(self, index):
        with self._locks["broker"]:
            self.broker.crash()
            time.sleep(index)
            self.broker.start()

    def empty_broker(self, _):
        folder = self.data / "broker"
        shutil.rmtree(self._mounted.seen(folder) if self._mounted else folder, ignore_errors=True)

    def memory(self):
        """Resident megabytes of the processes that last."""
        worker = self.workers[0]
        pids = {
            "API": self.api.process.pid,
            "worker": worker.process.pid,
            "compute": worker.compute_process(),
        }
        return {
            name: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256 for name, pid in pids.items()
        }


class Users:
    def __init__(self, port, seed):
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=40, trust_env=False)
        self._seed, self.results, self.tally, self.gave_up = seed, {}, Counter(), False
        self.allowed = 1
        """Jobs from this number on are held back, so that the faults are spread over all of them."""

    def ask(self, method, path, **options):
        deadline = time.monotonic() + STUCK_SECONDS
        while time.monotonic() < deadline and not self.gave_up:
            with suppress(httpx.TransportError):
                if (reply := self._http.request(method, path, **options)).status_code not in (503, 507):
                    assert reply.status_code < 500, (path, reply.text)
                    return reply.json()
            time.sleep(0.2)
        raise AssertionError(f"{path} got no answer")

    def every(self, path, **params):
        while True:
            page = self.ask("GET", path, params=params | {"limit": 1000})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return
            params |= {"cursor": cursor}

    def see_through(self, number):
        """Submit a job and wait for it. A few are long, have children, or are cancelled and resumed."""
        wait_until(lambda: number < self.allowed or self.gave_up, 10 * STUCK_SECONDS)
        rng = random.Random(f"{self._seed} {number}")
        steps = rng.randint(40, 120) if rng.random() < 0.01 else rng.randint(1, 2)
        spec = script("parent of count" if rng.random() < 0.02 else "count", steps, tasks=3, seed=number)
        path = (
            "/v1/jobs/"
            + self.ask("POST", "/v1/jobs", json=spec, headers={"Idempotency-Key": str(number)})["id"]
        )
        if cancelled := rng.random() < (0.3 if steps > 2 else 0.02):
            time.sleep(rng.random() * 0.01 * steps)
            self.ask("POST", f"{path}/cancel")
        deadline = time.monotonic() + STUCK_SECONDS
        while (job := self.ask("GET", path, params={"wait": 5}))["status"] != "succeeded":
            assert time.monotonic() < deadline, f"stuck: {job}"
            if job["status"] in ("failed", "cancelled"):
                assert "disk is full" in job["error"] if job["error"] else cancelled, job
                self.tally[f"resumed when {job['status']}"] += 1
                self.ask("POST", f"{path}/resume")
        self.results[job["id"]] = self.ask("GET", f"{path}/result")

    def audit(self, count):
        """Each run of the scripted engine stores one start with its result, so a second result would show."""
        jobs = list(self.every("/v1/jobs"))
        assert sorted(job["spec"]["seed"] for job in jobs) == list(range(count)), "jobs are lost or doubled"
        for parent in [job for job in jobs if job["spec"]["name"] != "count"]:
            jobs += (children := list(self.every("/v1/jobs", parent=parent["id"])))
            assert len(children) == 3, parent
        starts = Counter(start["job_id"] for start in self.every("/v1/initializations", name="count"))
        for job in jobs:
            path, counts = f"/v1/jobs/{job['id']}", job["spec"]["name"] == "count"
            assert (job["status"], starts[job["id"]]) == ("succeeded", counts), job
            assert job["parent_id"] or self.ask("GET", f"{path}/result") == self.results[job["id"]], job
            steps = [point["step"] for point in self.every(f"{path}/metrics")]
            assert steps == list(range(job["spec"]["outer_steps"] * counts)), job
            self.tally["attempts lost"] += job["attempts"] - 1
        self.tally["child jobs"] = len(jobs) - count


def plan(kinds, count, rng):
    """Every kind in turn, shuffled. The API dies only in the first half, to be watched in the second."""
    faults = [(fault, rng.randrange(3)) for fault in islice(cycle(kinds), count)]
    return sorted(faults, key=lambda each: rng.random() / (3 if each[0].__name__ == "kill_api" else 1))


def soak(kind, jobs=5000, faults=100, seed=0):
    """Gives a report, or raises AssertionError."""
    began = time.monotonic()
    with ExitStack() as stack:
        lab = Lab(kind, stack)
        users, planned = Users(lab.port, seed), plan(lab.faults, faults, random.Random(seed))
        for worker in lab.workers:
            worker.ready()
        with ThreadPoolExecutor(CLIENTS) as clients, ThreadPoolExecutor(2) as mischief:
            try:
                stories, befallen, midway = (
                    [clients.submit(users.see_through, n) for n in range(jobs)],
                    [],
                    None,
                )
                for place, (fault, index) in enumerate(planned):
                    users.allowed = (place + 2) * jobs // faults
                    stories[place * jobs // faults].result()
                    wait_until(lambda: sum(not each.done() for each in befallen) < 2, STUCK_SECONDS)
                    befallen.append(mischief.submit(fault, index))
                    if (
                        midway is None
                        and place >= faults // 2
                        and lab.kill_api not in dict(planned[place - 3 :])
                    ):
                        midway = lab.memory()
                users.allowed = jobs
                for future in (*stories, *befallen):
                    future.result()
            finally:
                users.gave_up = not all(story.done() for story in stories)
        seconds, memory = time.monotonic() - began, lab.memory()
        users.audit(jobs)
        for log in (*lab.ended_logs, *(process.log for process in (lab.api, *lab.workers))):
            assert "error of its own" not in log, log[-3000:]
    midway = midway or memory
    report = {name: f"{midway[name]:.1f} to {memory[name]:.1f} MB" for name in memory}
    assert all(memory[name] - midway[name] < MOST_GROWTH_MB for name in memory), report
    injected = Counter(fault.__name__.replace("_", " ") for fault, _ in planned)
    return {
        "jobs": jobs,
        "seconds": round(seconds),
        "faults": dict(injected),
        **users.tally,
        "memory": report,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deployment", nargs="?", choices=["embedded", "postgres"], help="By default, both.")
    for name, default in (("jobs", 5000), ("faults", 100), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    kinds = [given.deployment] if given.deployment else ["embedded", "postgres"]
    with ThreadPoolExecutor() as pool:  # Side by side, since each spends most of its time in outages.
        reports = pool.map(lambda kind: soak(kind, given.jobs, given.faults, given.seed), kinds)
        for kind, report in zip(kinds, reports, strict=True):
            print(f"{kind}: none lost, none with two results, none stuck")
            print(*(f"  {name}: {value}" for name, value in report.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
