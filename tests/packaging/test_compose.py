"""The Compose file, as Compose reads it, and its commands as processes. No image is built."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tests.harness import Postgres, Process, Redis, free_port

from metavmc import Client
from metavmc.errors import UnauthorizedError

FILE = Path(__file__).parents[2] / "docker-compose.yml"
SECRETS = {"METAVMC_TOKEN": "a-token", "POSTGRES_PASSWORD": "p@ss/word"}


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
        command, env=os.environ | {"METAVMC_PUBLISH": ""} | given, capture_output=True, text=True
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


def test_every_service_has_a_health_check_and_only_the_api_has_the_token(services):
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert [name for name in services if SECRETS["METAVMC_TOKEN"] in json.dumps(services[name])] == ["api"]
    assert not any(SECRETS["POSTGRES_PASSWORD"] in json.dumps(each["command"]) for each in services.values())


def test_gpu_workers_share_their_locks_and_can_write_compiled_kernels(services):
    worker, image = services["gpu-worker"], FILE.with_name("Dockerfile").read_text()
    assert (worker["profiles"], worker["build"]["target"]) == (["gpu"], "gpu")
    writable = {volume["target"] for volume in worker["volumes"] if not volume.get("read_only")}
    assert set(re.findall(r"(?:METAVMC_DATA|TRITON_CACHE_DIR)=(/\w+)", image)) == writable


def test_the_commands_run_a_job_on_postgres_and_redis(services, tmp_path):
    port = str(free_port())
    spec = {"kind": "fine_tune", "problems": [{"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2]]}]}
    with Postgres() as postgres, Redis() as redis:
        servers = {"METAVMC_DATABASE_URL": postgres.new_database(), "METAVMC_BROKER_URL": redis.url}

        def start(name, command):
            """As in the container, but on loopback and a free port."""
            program, *words = (word.replace("0.0.0.0", "127.0.0.1").replace("8765", port) for word in command)
            assert set(servers) <= set(services[name]["environment"])
            settings = services[name]["environment"] | servers | {"METAVMC_DATA": str(tmp_path / name)}
            return Process([Path(sys.executable).with_name(program), *words], settings)

        def healthy(name):
            return start(name, services[name]["healthcheck"]["test"][1:]).process.wait() == 0

        with (
            start("api", ["metavmc", *services["api"]["command"]]) as api,
            start("worker", ["metavmc", *services["worker"]["command"]]) as worker,
            Client(f"http://127.0.0.1:{port}", token=SECRETS["METAVMC_TOKEN"]) as client,
            Client(client.url, token="") as stranger,
        ):
            api.wait_for(lambda: healthy("api"))
            assert client.run(spec).problems[0].value == 2
            assert healthy("worker")
            with pytest.raises(UnauthorizedError):
                stranger.submit(spec)
    assert api.process.returncode == worker.process.returncode == 0
