"""Real services, workers, Postgres and Redis as throwaway processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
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

    def __init__(self, command, env=None, disk=None, **options):
        command = disk.around(command) if disk else command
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


class SmallDisk(Process):
    """A file system at `folder`, which only the commands that it wraps can see. An idle process holds it."""

    @staticmethod
    def possible():
        return not subprocess.run(["sh", "-c", "unshare -Urm true"], capture_output=True).returncode

    def __init__(self, folder, megabytes, **options):
        if not self.possible():
            pytest.skip("a small disk needs user namespaces")
        self.folder, self._options = folder, options
        mount = f'mkdir -p "$0" && mount -t tmpfs -o size={megabytes}m,mode=700 small "$0"'
        super().__init__(
            ["unshare", "-Urm", "sh", "-c", f"{mount} && echo up && sleep 1d", folder], **options
        )
        self.wait_for(lambda: self.log == "up\n")

    def around(self, command):
        enter = ["nsenter", "--target", str(self.process.pid), "-U", "-m", "--preserve-credentials"]
        return [*enter, "unshare", "--map-user=1000", "--map-group=1000", *command]  # Postgres refuses root.

    def seen(self, path):
        """How other processes reach the path."""
        return Path(f"/proc/{self.process.pid}/root{path}")

    @contextmanager
    def full(self):
        ballast = self.folder / "ballast"
        filling = subprocess.run(
            self.around(["cp", "/dev/zero", ballast]), capture_output=True, **self._options
        )
        assert filling.returncode and self.seen(ballast).stat().st_size, filling.stderr  # noqa: PT018
        try:
            yield
        finally:
            subprocess.run(self.around(["rm", ballast]), check=True, **self._options)


class Relay:
    """A stretch of network before a port on loopback. While it is cut, data waits and no error comes."""

    def __init__(self, port):
        self._target, self._whole = ("127.0.0.1", port), threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cut, self.mend = self._whole.clear, self._whole.set
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def route(self, url):
        return url.replace(f":{self._target[1]}/", f":{self.port}/")

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(self._target)
                except ConnectionError:
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**16)) and self._whole.wait():
                sink.sendall(data)
        with source, suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mend()
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)


_METAVMC = [sys.executable, "-c", "from metavmc.cli.main import main; main()"]


class Worker(Process):
    def __init__(self, data, env=None, device="cpu", cores=None, disk=None):
        pinned = ["taskset", "-c", cores] if cores is not None else []
        super().__init__([*pinned, *_METAVMC, "worker", "--data", data, "--device", device], env, disk)

    def compute_process(self):
        """Its id, or None while there is none."""
        return next((pid for pid in self.members() if pid != self.process.pid), None)

    def ready(self):
        self.wait_for(lambda: "A worker is ready" in self.log)
        return self


class Service(Process):
    """`metavmc serve` on a free port. `http` is a client that sends the token, if there is one."""

    def __init__(self, data, env=None, workers=1, port=0, disk=None):
        self.data, self.env = Path(data), env or {}
        address = disk.seen(address_file(self.data)) if disk else address_file(self.data)
        address.unlink(missing_ok=True)
        count = [] if workers is None else ["--workers", workers]
        super().__init__([*_METAVMC, "serve", "--data", data, "--port", port, *count], env, disk)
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
        wait_until(lambda: (at := (self.job(id)["progress"] or {}).get("step")) is not None and at >= step)

    def steps(self, id):
        return [point["step"] for point in self.get(f"/v1/jobs/{id}/metrics")["items"]]

    def workers(self):
        return self.get("/v1/workers")["items"]

    def run(self, spec):
        return self.result(self.submit(spec))


def _program(name):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, versions)]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    give_up = pytest.fail if os.environ.get("METAVMC_REQUIRE_SERVERS") == "1" else pytest.skip
    return give_up(f"{name} is not installed")


class _Server:
    """Can be stopped and started again on the same port."""

    stop_signal, crash_signal = signal.SIGTERM, signal.SIGKILL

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

    def crash(self):
        self._process.stop(self.crash_signal)

    @contextmanager
    def frozen(self, listener=True):
        """Its kernel still takes connections and data. Without `listener`, only its present children stop."""
        main = psutil.Process(self._process.process.pid)
        main.suspend()
        members = [main, *main.children()]
        try:
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.suspend()
            if not listener:
                main.resume()
            yield
        finally:
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.resume()


def self_signed(folder, name):
    """A certificate for this host name, and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [_program("openssl"), "req", "-x509", "-nodes", "-keyout", key, "-out", certificate]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Redis(_Server):
    def __init__(self, tls=None):
        """With `tls`, a certificate and its key, it also listens on `tls_port`."""
        self._program, self.port, self._tls = _program("redis-server"), free_port(), []
        self.url = f"redis://127.0.0.1:{self.port}/0"
        if tls:
            self.tls_port = free_port()
            self._tls = ["--tls-port", self.tls_port, "--tls-auth-clients", "no"]
            self._tls += ["--tls-cert-file", tls[0], "--tls-key-file", tls[1]]

    def _spawn(self):
        return Process([self._program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *self._tls])

    def _answers(self):
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return client.ping()


class Postgres(_Server):
    stop_signal = signal.SIGINT  # Its fast shutdown, which waits for no client.
    crash_signal = signal.SIGQUIT  # All its processes end at once, and the next start replays the log.
    password = "never-in-a-log"

    def __init__(self, disk_mb=None):
        """With `disk_mb`, its databases lie on a small disk, and its log does not."""
        initdb, self._program, self.port = _program("initdb"), _program("postgres"), free_port()
        self._folder = tempfile.mkdtemp(prefix="metavmc-postgres-")
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            self._options["user"] = "postgres"
            shutil.chown(self._folder, "postgres")
        command = [initdb, "-D", self._folder, "-U", "metavmc", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._options)
        self.disk = SmallDisk(Path(self._folder, "small"), disk_mb, **self._options) if disk_mb else None

    def new_database(self, encoding=None):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0" if encoding else ""
            if self.disk:
                connection.execute(f"CREATE TABLESPACE small LOCATION '{self.disk.folder}'")
                options += " TABLESPACE small"
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def __exit__(self, *_):
        self.stop()
        if self.disk:
            self.disk.kill()
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://metavmc:{self.password}@127.0.0.1:{self.port}/{name}"

    def _spawn(self):
        command = [self._program, "-D", self._folder, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        command.append("-F")  # No fsync: only a crash of the machine would need it, and it takes seconds.
        return Process(command, disk=self.disk, **self._options)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True


class PgBouncer(_Server):
    """In transaction mode. It hands out its sessions in turn, so a client seldom gets the same one twice."""

    def __init__(self, postgres, folder):
        self._program, self.port, self._target = _program("pgbouncer"), free_port(), postgres.port
        self._settings = folder / "pgbouncer.ini"
        self._settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=metavmc\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        )

    def route(self, url):
        return url.replace(f":{self._target}/", f":{self.port}/")

    def _spawn(self):
        user = ["--user", "postgres"] if os.geteuid() == 0 else []  # It refuses to run as root.
        return Process([self._program, *user, self._settings])

    def _answers(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True


def script(name="count", steps=1, **fields):
    """A request for the scripted engine."""
    job = {"kind": "meta_train", "ensemble": {"type": "erdos_renyi"}, "initialization": "random"}
    return job | {"name": name, "outer_steps": steps} | fields
