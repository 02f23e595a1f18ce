"""Starting and stopping the service, and who may call it."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from tests.harness import SCRIPTED_ENGINE, Service, free_port, script, wait_until

from metavmc.paths import address_file


def test_other_sites_cannot_call_a_service_without_a_token(scripted):
    def status(**headers):
        return scripted.http.get("/v1/jobs", headers=headers).status_code

    assert status(origin=scripted.url) == status(host="localhost:1") == status(host="[::1]:1") == 200
    assert status(host="rebound.test") == status(host="127.0.0.1.rebound.test") == 403
    assert status(origin="http://other.test") == status(origin="null") == 403
    assert status(origin="http://127.0.0.1:1") == 403


def test_the_token_guards_all_but_health_and_docs(tmp_path):
    with Service(tmp_path, {"METAVMC_TOKEN": "open-sesame"}, workers=0) as service:
        with httpx.Client(base_url=service.url, trust_env=False) as stranger:
            for path in ("/healthz", "/readyz", "/docs", "/openapi.json", "/static/docs/swagger-ui.css"):
                assert stranger.get(path).status_code == 200
            for path in ("/v1/jobs", "/metrics", "/v1/initializations/builtin/weights"):
                assert stranger.get(path).status_code == 401
                assert stranger.get(path, headers={"Authorization": "Bearer open"}).status_code == 401
        assert service.http.get("/v1/jobs", headers={"Host": "lab.test"}).status_code == 200
        match = service.http.post(
            "/v1/initializations/match?wait=0.1", json={"problem": {"ensemble": {"type": "sk"}}}
        )
        assert (match.status_code, match.json()["status"]) == (202, "queued")
    assert "sesame" not in service.log


def test_mistakes_at_start_are_named_without_secrets(tmp_path):
    def failure(host="127.0.0.1", port=0, **env):
        code = "from metavmc.cli.main import main; main()"
        command = [sys.executable, "-c", code, "serve", "--workers=0", f"--host={host}", f"--port={port}"]
        env = {"METAVMC_DATA": str(tmp_path)} | {f"METAVMC_{name}": value for name, value in env.items()}
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert ended.returncode != 0
        assert "Traceback" not in ended.stderr
        assert "hush" not in ended.stderr
        return " ".join(ended.stderr.split())

    assert "METAVMC_TOKEN" in failure(host="0.0.0.0")
    assert "METAVMC_LEASE_SECONDS" in failure(LEASE_SECONDS="soon")
    assert "cannot open the database" in failure(
        DATABASE_URL=f"postgresql://u:hush@127.0.0.1:{free_port()}/d"
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in failure(port=taken.getsockname()[1])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_service_leaves_no_process_and_loses_no_work(tmp_path, number):
    with Service(tmp_path, SCRIPTED_ENGINE) as service, ThreadPoolExecutor(1) as pool:
        id = service.submit(script(steps=150))
        held = pool.submit(service.job, id, wait=100)
        service.reach_step(id, 10)
        # Ctrl-C reaches the whole group.
        (service.signal_group if number == signal.SIGINT else service.process.send_signal)(number)
        wait_until(lambda: not service.members(), 15)
        if number != signal.SIGKILL:
            assert held.result()["status"] in ("running", "queued")
            assert service.process.wait() == 0
            assert not address_file(tmp_path).exists()
        assert "Traceback" not in service.log
    with Service(tmp_path, SCRIPTED_ENGINE) as service:
        assert service.result(id)["best_step"] >= 10
        assert service.job(id)["attempts"] == 1
        assert service.steps(id) == list(range(150))


def test_workers_share_the_cores_and_the_children(tmp_path):
    with Service(tmp_path, SCRIPTED_ENGINE, workers=2) as service:
        service.wait_for(lambda: service.log.count("A worker is ready") == 2)
        parent = service.run(script("parent of count", steps=50, tasks=2))["job_id"]
        children = [job["choices"] for job in service.get("/v1/jobs", parent=parent)["items"]]
    assert len({child["first_process"] for child in children}) == 2
    assert sum(child["threads"] for child in children) == max(2, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(
    "module", ["metavmc_service.api.server", "metavmc.engine.problems.resolver", "metavmc_worker.worker"]
)
def test_only_the_compute_process_loads_numerics_and_so_cuda(module):
    code = f"import sys, {module}; assert not {{'torch', 'numba', 'triton'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
