"""Named tokens, and where secrets must not show."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from pydantic import SecretStr
from tests.harness import SCRIPTED_ENGINE, Postgres, Redis, Service, script, wait_until

from metavmc.cli.main import run
from metavmc.errors import InvalidInputError
from metavmc_service.access import require_token
from metavmc_service.logs import LineFormatter
from metavmc_service.settings import Settings, load_settings


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_named_tokens_take_effect_on_a_running_service(deployment, tmp_path, operate):
    def tokens(*words, **options):
        return operate(tmp_path, deployment, "tokens", *words, **options)

    def submit(token, **fields):
        return http.post("/v1/jobs", json=script(**fields), headers=bearer(token) | {"Idempotency-Key": "1"})

    with Service(tmp_path, deployment, workers=0) as service, ThreadPoolExecutor(1) as pool:
        http = service.http
        assert service.get("/v1/me") == {"name": None, "read_only": False}
        ada = tokens("create", "ada").split()[0]
        assert http.get("/v1/jobs").status_code == 401
        assert "exists" in tokens("create", "ada", code=2)
        wall = tokens("create", "wall screen", "--read-only").split()[0]
        assert http.get("/v1/me", headers=bearer(wall)).json() == {"name": "wall screen", "read_only": True}

        job = submit(ada).json()
        assert job["submitted_by"] == "ada"
        assert http.get(f"/v1/jobs/{job['id']}", headers=bearer(wall)).json()["submitted_by"] == "ada"
        for path, methods in service.get("/openapi.json")["paths"].items():
            for method in methods:
                url = path.replace("{id}", job["id"])
                assert http.request(method, url).status_code == (200 if path.endswith("z") else 401), path
                if method != "get":
                    assert http.request(method, url, headers=bearer(wall)).status_code == 403, path

        with http.stream("GET", f"/v1/jobs/{job['id']}/events", headers=bearer(wall)) as events:
            heard = pool.submit(events.read)
            tokens("revoke", "wall screen")
            http.post(f"/v1/jobs/{job['id']}/cancel", headers=bearer(ada))
            assert b"cancelled" not in heard.result()

        again = tokens("create", "wall screen").split()[0]
        assert http.get("/v1/me", headers=bearer(wall)).status_code == 401
        assert submit(again, steps=2).json()["id"] != job["id"]  # Each caller has its own idempotency keys.
        tokens("revoke", "wall screen")
        tokens("revoke", "ada")
        assert "revoked" in http.get("/v1/me", headers=bearer(ada)).json()["detail"]
        assert http.get("/v1/jobs").status_code == 401
    listed = json.loads(tokens("list", "--json"))
    assert [token["name"] for token in listed if token["revoked_at"]] == ["ada", "wall screen"]
    assert ada not in tokens("revoke", ada, code=2)
    assert not any(ada.encode() in file.read_bytes() for file in tmp_path.iterdir() if file.is_file())


def test_open_requests_end_when_their_token_is_revoked(tmp_path, operate):
    ada, other = (operate(tmp_path, {}, "tokens", "create", name).split()[0] for name in ("ada", "other"))
    begun, revoked = threading.Event(), threading.Event()

    def slow_body():
        yield b" "
        begun.set()
        revoked.wait()
        yield json.dumps(script()).encode()

    with Service(tmp_path, {"METAVMC_TOKEN": other}, workers=0) as service, ThreadPoolExecutor() as pool:

        def open_request(method, path, **body):
            return pool.submit(service.http.request, method, path, headers=bearer(ada), timeout=30, **body)

        id = service.submit(script())
        stream = open_request("GET", f"/v1/jobs/{id}/events")
        problem = {"problem": {"ensemble": {"type": "sk"}}}
        requests = [
            open_request("GET", f"/v1/jobs/{id}?wait=1000"),
            open_request("POST", "/v1/initializations/match?wait=1000", json=problem),
            open_request("POST", "/v1/jobs", content=slow_body()),
        ]
        wait_until(lambda: begun.is_set() and 'route="stream_events"' in service.http.get("/metrics").text)
        wait_until(lambda: len(service.get("/v1/jobs")["items"]) == 2)
        operate(tmp_path, {}, "tokens", "revoke", "ada")
        revoked.set()
        assert [request.result().status_code for request in requests] == [401] * 3
        assert "event: progress" in stream.result().text
        assert len(service.get("/v1/jobs")["items"]) == 2
    assert '"error"' not in service.log


@pytest.mark.parametrize("exported", [False, True])
def test_a_service_whose_last_token_was_revoked_starts_closed(tmp_path, operate, exported):
    token = operate(tmp_path, {}, "tokens", "create", "last").split()[0]
    operate(tmp_path, {}, "tokens", "revoke", "last")
    with Service(tmp_path, {"METAVMC_TOKEN": token} if exported else {}, workers=0) as service:
        assert service.http.get("/v1/jobs").status_code == 401


def test_a_named_token_lets_the_service_listen_beyond_loopback(tmp_path, operate):
    with pytest.raises(InvalidInputError, match="tokens create"):
        require_token(Settings(token=None), tmp_path, "0.0.0.0")
    operate(tmp_path, {}, "tokens", "create", "ada")
    require_token(Settings(token=None), tmp_path, "0.0.0.0")


def test_a_command_meant_for_a_remote_service_leaves_the_local_one_alone(monkeypatch, capsys):
    monkeypatch.setenv("METAVMC_URL", "http://127.0.0.1:1")
    monkeypatch.delenv("METAVMC_DATA", raising=False)
    assert run(["prune", "--days", "0", "--dry-run"]) == 2
    assert "not through METAVMC_URL" in capsys.readouterr().err


def test_no_secret_shows_in_a_log_a_reply_a_metric_or_a_process_listing(tmp_path, operate):
    with Postgres() as postgres, Redis() as redis:
        env = SCRIPTED_ENGINE | {
            "METAVMC_DATABASE_URL": postgres.new_database(),
            "METAVMC_BROKER_URL": redis.url.replace("//", "//default:hush-broker@"),
            "METAVMC_TOKEN": "hush-token",
            "METAVMC_ALLOWED_HOSTS": "https://Lab.test:8443",
            "METAVMC_LOG_LEVEL": "debug",
        }
        named = operate(tmp_path, env, "tokens", "create", "ada").split()[0]
        shown = []

        def ask(path, status, **headers):
            reply = service.http.get(path, headers=headers)
            assert reply.status_code == status, reply.text
            shown.append(f"{reply.headers} {reply.text}")
            return reply.text

        with Service(tmp_path, env) as service:
            id = service.run(script())["job_id"]
            operate(tmp_path, env, "worker", "--check")
            failed = service.submit(script("diverge"))
            ask(f"/v1/jobs/{failed}?wait=60", 200, **bearer(named))
            ask("/v1/jobs", 401, **bearer("hush-guess"))
            ask("/v1/workers", 200, host="lab.test", origin="https://lab.test")
            ask("/v1/workers", 403, host="other.test")
            wait_until(lambda: 'ended_total{kind="meta_train",status="failed"} 1' in ask("/metrics", 200))
            assert 'metavmc_workers{device="cpu",status="idle"} 1' in shown[-1]
            assert 'metavmc_job_run_seconds_count{kind="meta_train"} 1' in shown[-1]
            shown += [Path(f"/proc/{member}/cmdline").read_text() for member in service.members()]

            redis.stop()
            assert "broker" in ask("/readyz", 503)
            service.run(script())
            postgres.stop()
            assert "database" in ask("/readyz", 503)
            ask("/v1/jobs", 503)
            wait_until(lambda: service.http.get("/v1/me", headers=bearer(named)).status_code == 503)
            assert 'metavmc_up{part="database"} 0' in ask("/metrics", 200)
            shown.append(operate(tmp_path, env, "tokens", "list", code=3))
            postgres.start()
            redis.start()
            ask("/v1/me", 200, **bearer(named))
        assert "no worker" in operate(tmp_path, env, "worker", "--check", code=3)
    for secret in ("hush", named, Postgres.password):
        assert secret not in "\n".join([service.log, *shown])
    lines = [json.loads(line) for line in service.log.splitlines()]
    assert len({line["process"] for line in lines if line.get("job_id") == id}) == 2


@pytest.mark.parametrize(
    "url", ["redis://:hush/1@h", "redis://:hush#@h", "redis://:hush?@h:1/0", "amqp://u:hush@h"]
)
def test_a_broker_url_that_would_be_misread_is_refused_unquoted(monkeypatch, url):
    monkeypatch.setenv("METAVMC_BROKER_URL", url)
    with pytest.raises(InvalidInputError, match="METAVMC_BROKER_URL") as refusal:
        load_settings()
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("as_json", [False, True])
def test_what_a_library_logs_loses_its_secrets(as_json):
    settings = Settings(
        database_url=SecretStr("postgresql://u:hush%2Fhush@h/d"), token=SecretStr("hush-token")
    )
    error = ValueError("hush/hush, hush-token, mvmc_hush and redis://:hush@h")
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, error, None)})
    line = LineFormatter(as_json, settings.secrets(), "mvmc_").format(record)
    assert "ValueError: ***, ***, *** and redis://***@h" in line


def test_endless_headers_are_cut_short(scripted):
    url = httpx.URL(scripted.url)
    with socket.create_connection((url.host, url.port)) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 2**25)
    assert scripted.http.get("/healthz", headers={"Cookie": "x" * 60_000}).status_code == 200
