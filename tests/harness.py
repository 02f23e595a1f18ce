"""Real services, workers, Postgres and Redis as throwaway processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import pytest
import redis

from metavmc.paths import address_file

SCRIPTED_ENGINE = {"PYTHONPATH": str(Path(__file__).parent / "scripted")}
"""Add this to an environment to replace the numerics by jobs that fail, hang or fork on demand."""


def wait_until(condition, seconds=60):
    """Give the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.03)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    """A command in a process group of its own. None of the caller's METAVMC_ settings reach it."""

    def __init__(self, command, env=None, **options):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("METAVMC_")}
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(
            list(map(str, command)), env=inherited | (env or {}), start_new_session=True, **streams, **options
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for(self, condition):
        def checked():
            assert self.process.poll() is None, self.log
            return condition()

        try:
            return wait_until(checked, 200)
        except BaseException:
            self.kill()
            raise

    def members(self):
        """The live processes of the group."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
                if int(group) == self.process.pid and state != "Z":
                    found.append(int(stat.parent.name))
        return found

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(20)
        finally:
            self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


_METAVMC = [sys.executable, "-c", "from metavmc.cli.main import main; main()"]


class Worker(Process):
    def __init__(self, data, env=None, device="cpu"):
        super().__init__([*_METAVMC, "worker", "--data", data, "--device", device], env)

    def ready(self):
        self.wait_for(lambda: "A worker is ready" in self.log)
        return self


class Service(Process):
    """`metavmc serve` on a free port. `http` is a client that sends the token, if there is one."""

    def __init__(self, data, env=None, workers=1):
        self.data, self.env = Path(data), env or {}
        address = address_file(self.data)
        address.unlink(missing_ok=True)
        super().__init__([*_METAVMC, "serve", "--data", data, "--port", 0, "--workers", workers], env)
        self.url = self.wait_for(lambda: address.exists() and address.read_text())
        token = self.env.get("METAVMC_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=250, trust_env=False)

    def get(self, path, **params):
        reply = self.http.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def submit(self, spec):
        reply = self.http.post("/v1/jobs", json=spec)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, id, wait=0):
        return self.get(f"/v1/jobs/{id}", wait=wait)

    def result(self, id):
        job = self.job(id, wait=200)
        assert job["status"] == "succeeded", (job, self.log)
        return self.get(f"/v1/jobs/{id}/result")

    def reach_step(self, id, step):
        wait_until(lambda: (self.job(id)["progress"] or {}).get("step", -1) >= step)

    def steps(self, id):
        return [point["step"] for point in self.get(f"/v1/jobs/{id}/metrics")["items"]]

    def run(self, spec):
        return self.result(self.submit(spec))


def _program(name):
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    give_up = pytest.fail if os.environ.get("METAVMC_REQUIRE_SERVERS") == "1" else pytest.skip
    return give_up(f"{name} is not installed")


class _Server:
    """Can be stopped and started again on the same port."""

    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = self._spawn()
        self._process.wait_for(self._answers)

    def stop(self):
        self._process.stop(self.stop_signal)


class Redis(_Server):
    def __init__(self):
        self._program, self.port = _program("redis-server"), free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _spawn(self):
        return Process([self._program, "--bind", "127.0.0.1", "--port", self.port, "--save", ""])

    def _answers(self):
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return client.ping()


class Postgres(_Server):
    stop_signal = signal.SIGINT  # Its fast shutdown, which waits for no client.
    password = "never-in-a-log"

    def __init__(self):
        initdb, self._program, self.port = _program("initdb"), _program("postgres"), free_port()
        self._folder = tempfile.mkdtemp(prefix="metavmc-postgres-")
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            self._options["user"] = "postgres"
            shutil.chown(self._folder, "postgres")
        command = [initdb, "-D", self._folder, "-U", "metavmc", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._options)

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://metavmc:{self.password}@127.0.0.1:{self.port}/{name}"

    def _spawn(self):
        command = [self._program, "-D", self._folder, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        return Process(command, **self._options)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True


def script(name="count", steps=1, **fields):
    """A request for the scripted engine."""
    job = {"kind": "meta_train", "ensemble": {"type": "erdos_renyi"}, "initialization": "random"}
    return job | {"name": name, "outer_steps": steps} | fields
