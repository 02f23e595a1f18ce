"""What the client sends, and how it takes faults that a healthy service never shows."""

import copy
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from metavmc import Client, errors
from metavmc.spec.problems import MaxCut
from metavmc.spec.records import Job, Metric, Progress

JOB = {
    "id": "j1",
    "kind": "fine_tune",
    "status": "queued",
    "spec": {},
    "attempts": 1,
    "created_at": "2026-01-01T00:00:00Z",
}
RESULT = {
    "kind": "fine_tune",
    "seed": 0,
    "device": "cpu",
    "backend": "numba",
    "stop_reason": "completed",
    "timing": {"compute_seconds": 1},
    "problems": [],
}
SPEC = {"kind": "fine_tune", "problems": [{"id": "p"}]}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The client's pauses, which take no time but move its clock. No setting reaches it."""
    monkeypatch.delenv("METAVMC_URL", raising=False)
    monkeypatch.delenv("METAVMC_TOKEN", raising=False)
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken))
    for module in ("outages", "client"):
        monkeypatch.setattr(f"metavmc.client.{module}.time", clock)
    return taken


def scripted(*replies, **options):
    """A client whose requests get these replies in turn, and the list of its requests."""
    requests = []

    def answer(request):
        requests.append(request)
        reply = replies[min(len(requests), len(replies)) - 1]
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    return Client(transport=httpx.MockTransport(answer), **options), requests


def test_the_url_and_the_token_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("METAVMC_URL", "https://service.test/behind/proxy/")
    monkeypatch.setenv("METAVMC_TOKEN", "secret\n")
    client, requests = scripted(JOB)
    client.job("j1")
    assert requests[0].url == "https://service.test/behind/proxy/v1/jobs/j1"
    assert requests[0].headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    "url", ["service:8765", "ftp://service.test", "http://", "http://a:port", "http://a:99999"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(errors.InvalidInputError, match="http://HOST:PORT"):
        Client(url)


def test_a_lost_reply_is_retried_with_the_same_key():
    client, requests = scripted(httpx.ReadTimeout("slow"), httpx.Response(503), JOB)
    assert client.submit(SPEC).id == "j1"
    client.submit(SPEC)
    keys = [request.headers["Idempotency-Key"] for request in requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]


@pytest.mark.parametrize(
    ("fault", "repeated"),
    [
        (httpx.ReadTimeout("slow"), False),
        (httpx.Response(503), False),
        (httpx.ConnectError("down"), True),
        (httpx.Response(429), True),
    ],
)
def test_an_unsafe_request_is_repeated_only_if_it_had_no_effect(fault, repeated):
    client, requests = scripted(fault, patience=5)
    with pytest.raises(errors.UnavailableError):
        client.initializations.import_(b"a second import would be a second version")
    assert (len(requests) > 1) == repeated


@pytest.mark.parametrize(("call", "refusal"), [("delete", 404), ("resume", 409)])
def test_a_repeat_that_finds_its_work_done_is_no_error(call, refusal):
    client, _ = scripted(httpx.ReadError("cut"), httpx.Response(refusal), JOB)
    getattr(client, call)("j1")
    client, _ = scripted(httpx.ConnectError("down"), httpx.Response(refusal))
    with pytest.raises((errors.NotFoundError, errors.ConflictError)):
        getattr(client, call)("j1")


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(pauses, status):
    client, _ = scripted(httpx.Response(status, headers={"Retry-After": "7"}), JOB)
    client.submit(SPEC)
    assert 7 <= pauses[0] < 8


def test_a_pause_beyond_the_patience_is_left_to_the_caller(pauses):
    client, _ = scripted(httpx.Response(429, headers={"Retry-After": "61"}))
    with pytest.raises(errors.BusyError) as raised:
        client.submit(SPEC)
    assert (raised.value.retry_after, pauses) == (61, [])


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, errors.UnauthorizedError),
        (403, errors.ForbiddenError),
        (404, errors.NotFoundError),
        (409, errors.ConflictError),
        (413, errors.TooLargeError),
        (422, errors.InvalidInputError),
        (500, errors.MetaVMCError),
        (503, errors.UnavailableError),
    ],
)
def test_a_refusal_becomes_our_error(status, error):
    client, _ = scripted(httpx.Response(status, json={"detail": "the cause"}))
    with pytest.raises(error, match=r"^the cause$") as raised:
        client.job("j1")
    assert (type(raised.value), raised.value.status) == (error, status)


@pytest.mark.parametrize("status", [200, 302, 502])
def test_another_programs_page_is_our_error_too(status):
    client, _ = scripted(httpx.Response(status, text="<html>"))
    with pytest.raises(errors.MetaVMCError, match="service"):
        client.job("j1")


def test_names_stay_within_their_part_of_the_url():
    client, requests = scripted(httpx.Response(200, json={"items": []}))
    client.artifact("a?b#c", "100% é")
    list(client.initializations.list(name="a&limit=1"))
    assert requests[0].url.raw_path == b"/v1/jobs/a%3Fb%23c/artifacts/100%25%20%C3%A9"
    assert dict(requests[1].url.params) == {"name": "a&limit=1"}


@pytest.mark.parametrize("name", ["", ".", "..", "../problems/p"])
def test_a_name_that_would_change_the_route_is_never_sent(name):
    client, requests = scripted(JOB)
    with pytest.raises(errors.NotFoundError):
        client.delete(name)
    assert not requests


def test_a_body_may_mix_dicts_typed_objects_and_numpy():
    client, requests = scripted(JOB)
    problems = [
        MaxCut(n=2, edges=[(0, 1, 2.5)]),
        {"type": "maxcut", "n": np.int64(2), "edges": np.array([[0, 1]])},
    ]
    client.submit({"kind": "fine_tune", "problems": problems, "target": float("nan")})
    sent = json.loads(requests[0].content)
    assert [problem["edges"] for problem in sent["problems"]] == [[[0, 1, 2.5]], [[0, 1]]]
    assert np.isnan(sent["target"])  # Never null, which would silently drop the target.
    with pytest.raises(errors.InvalidInputError, match="no form in JSON"):
        client.submit(SPEC | {"seed": object()})


def test_pages_are_fetched_when_they_are_needed():
    client, requests = scripted({"items": [JOB], "next": "c+1"}, {"items": [JOB | {"id": "j2"}]})
    jobs = client.jobs(status="queued")
    assert (next(jobs).id, len(requests)) == ("j1", 1)
    assert [job.id for job in jobs] == ["j2"]
    assert dict(requests[1].url.params) == {"status": "queued", "cursor": "c+1"}


def test_waiting_outlasts_a_restart():
    down = [httpx.ConnectError("down")] * 10
    client, requests = scripted(JOB, *down, JOB | {"status": "succeeded"}, RESULT, timeout=1)
    assert client.wait("j1").stop_reason == "completed"
    assert requests[0].extensions["timeout"]["read"] > float(requests[0].url.params["wait"])


@pytest.mark.parametrize(
    ("before", "timeout", "seconds"), [([], None, 0.7), ([JOB], None, 60), ([JOB], 3, 3)]
)
def test_waiting_gives_up_on_a_service_that_never_answered_or_stays_away(
    pauses, caplog, before, timeout, seconds
):
    client, requests = scripted(*before, httpx.ConnectError("down"))
    with pytest.raises(errors.UnavailableError):
        client.wait("j1", timeout=timeout)
    assert sum(pauses) == pytest.approx(seconds)
    assert len(requests) < 70
    assert caplog.text.count("Trying again") == (seconds > 1)


def test_a_notebook_gets_a_bar_that_is_redrawn_and_then_cleared(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    running = JOB | {"status": "running", "progress": {"stage": "refine", "fraction": 0.5, "best": 12}}
    client, _ = scripted(JOB, running, JOB | {"status": "succeeded"}, RESULT)
    client.wait("j1")
    _, queued, halfway, cleared, rest = capsys.readouterr().out.split("\r")
    assert queued.startswith("queued")
    assert halfway.count("█") == halfway.count("░") > 0
    assert "best 12" in halfway
    assert (cleared, rest) == (" " * len(halfway), "")


def test_a_failed_job_raises_its_error():
    client, _ = scripted(JOB | {"status": "failed", "error": "step 3 diverged"})
    with pytest.raises(errors.JobFailedError, match=r"^job j1 failed: step 3 diverged$") as raised:
        client.wait("j1")
    assert copy.copy(raised.value).job_id == "j1"  # As a process pool passes it on.


def test_an_interrupted_run_cancels_its_job():
    client, requests = scripted(JOB, KeyboardInterrupt(), JOB)
    with pytest.raises(KeyboardInterrupt, match="j1 was cancelled"):
        client.run(SPEC)
    assert requests[-1].url.path == "/v1/jobs/j1/cancel"


def test_a_broken_event_stream_goes_on_where_it_stopped():
    first = (
        ': ping\r\n\r\nid: 7\r\nevent: metric\r\ndata: {"step": 7, "stage": "a", "mean": 1.5}\r\n\r\nid: 8'
    )
    ended = json.dumps(JOB | {"status": "failed", "error": "a\u2028b"}, ensure_ascii=False)
    second = f'event: progress\ndata: {{"stage": "a", "fraction": 1}}\n\nevent: job\ndata: {ended}\n\n'
    client, requests = scripted(httpx.Response(200, text=first), httpx.Response(200, text=second))
    events = list(client.events("j1"))
    assert [type(event) for event in events] == [Metric, Progress, Job]
    assert (events[0].mean, events[2].error) == (1.5, "a\u2028b")
    assert requests[1].headers["Last-Event-ID"] == "7"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_does_not_catch_loopback_traffic(monkeypatch, host):
    targets = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)
            self.send_response(200)
            self.end_headers()

    # One server plays both parts: a request through a proxy names the whole URL.
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "")
        for url in (f"http://{host}:{server.server_port}", "http://service.test"):
            with Client(url) as client:
                client.artifact("j1", "a")
        server.shutdown()
    assert targets == ["/v1/jobs/j1/artifacts/a", "http://service.test/v1/jobs/j1/artifacts/a"]
