"""The Compose file, as Compose reads it, and its commands as processes. No image is built."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from metavmc import Client
from metavmc.errors import UnauthorizedError

FILE = Path(__file__).parents[2] / "docker-compose.yml"
SECRETS = {"METAVMC_TOKEN": "a-token", "POSTGRES_PASSWORD": "p@ss/word"}


def clean_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith(("METAVMC_", "POSTGRES_"))}


@pytest.fixture(scope="module")
def configure():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(compose[0])
            and not subprocess.run([*compose, "version"], capture_output=True).returncode
        ):
            break
    else:
        pytest.skip("Docker Compose is not installed")
    command = [
        *compose,
        "-f",
        FILE,
        "--env-file",
        os.devnull,
        "--profile",
        "gpu",
        "config",
        "--format",
        "json",
    ]
    return lambda given: subprocess.run(
        command, env=clean_environment() | given, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services(configure):
    return json.loads(configure(SECRETS).stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(configure, secret):
    refused = configure(SECRETS | {secret: ""})
    assert refused.returncode != 0
    assert secret in refused.stderr


def test_only_the_api_is_published_and_only_on_loopback(services):
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert [(name, port["host_ip"]) for name in ports for port in ports[name]] == [("api", "127.0.0.1")]


def test_the_commands_run_a_job_on_postgres_and_redis(services, postgres_url, redis_url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    servers = {"METAVMC_DATABASE_URL": postgres_url, "METAVMC_BROKER_URL": redis_url}

    def start(name, command):
        """As in the container, but on loopback and a free port."""
        words = [word.replace("0.0.0.0", "127.0.0.1").replace("8765", port) for word in command]
        assert set(servers) <= set(services[name]["environment"])
        settings = services[name]["environment"] | servers | {"METAVMC_DATA": str(tmp_path / name)}
        program = Path(sys.executable).with_name(words[0])
        return subprocess.Popen([program, *words[1:]], env=clean_environment() | settings)

    with ExitStack() as stack:
        processes = {}
        for name in ("api", "worker"):
            processes[name] = stack.enter_context(start(name, ["metavmc", *services[name]["command"]]))
            stack.callback(processes[name].terminate)
        for name in processes.keys() & {name for name in services if "healthcheck" in services[name]}:
            while start(name, services[name]["healthcheck"]["test"][1:]).wait() != 0:
                assert processes[name].poll() is None
                time.sleep(0.5)

        url = f"http://127.0.0.1:{port}"
        spec = {"kind": "fine_tune", "problems": [{"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2]]}]}
        with Client(url, token="") as stranger, pytest.raises(UnauthorizedError):
            stranger.submit(spec)
        with Client(url, token=SECRETS["METAVMC_TOKEN"]) as client:
            assert client.run(spec).problems[0].value == 2
    assert [process.returncode for process in processes.values()] == [0, 0]
