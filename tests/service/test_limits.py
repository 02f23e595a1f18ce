"""Each limit, tried on a service whose memory is capped. The tests' timeout caps the time."""

import gzip
import io
import json
import os
import pickle
import resource
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from tests.harness import Service, script

from metavmc.spec.limits import Limits
from metavmc_service.settings import Settings

pytestmark = pytest.mark.timeout(90)

LIMITS = {
    "METAVMC_MAX_BODY_MB": "40",
    "METAVMC_MAX_UNPACKED_MB": "64",
    "METAVMC_MAX_NESTING": "10",
    "METAVMC_MAX_VARIABLES": "300000",
    "METAVMC_MAX_TERMS": "2000000",
    "METAVMC_MAX_PROBLEMS": "500",
    "METAVMC_MAX_JOB_MEMORY_GB": "1",
    "METAVMC_MAX_READ_MEMORY_GB": "0.5",
}
MOST_GROWTH_MB = 100


def memory_mb(service, field):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) // 1024


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    env = LIMITS | {"MALLOC_ARENA_MAX": "1"}
    with Service(tmp_path_factory.mktemp("limited"), env, workers=0) as service:
        service.idle_mb = memory_mb(service, "VmHWM")
        cap = (memory_mb(service, "VmSize") + 600) * 2**20
        resource.prlimit(service.process.pid, resource.RLIMIT_AS, (cap, cap))
        yield service


@pytest.fixture
def post(limited):
    yield lambda path, body: limited.http.post(f"/v1/{path}", content=body)
    assert memory_mb(limited, "VmHWM") < limited.idle_mb + MOST_GROWTH_MB


def archive(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, content)
    return file.getvalue()


def drawn(**ensemble):
    return json.dumps({"ensemble": ensemble, "seed": 1})


def tuning(ensemble, count=1, **fields):
    return json.dumps({"kind": "fine_tune", "problems": [{"ensemble": ensemble, "count": count}]} | fields)


def nested(depth):
    return {"type": "perturbed_weights", "base": {"ensemble": nested(depth - 1)}} if depth else {"type": "sk"}


FILE = "problems?filename=upload"
TOO_MUCH = {
    "body": (FILE, lambda: (bytes(2**20) for _ in range(41)), "MAX_BODY_MB"),
    "gzip": (FILE, lambda: gzip.compress(bytes(2**24)) * 100, "MAX_UNPACKED_MB"),
    "archive": (FILE, lambda: archive("a.npy", bytes(65 * 2**20)), "MAX_UNPACKED_MB"),
    "xml depth": (FILE, lambda: b"<graphml>" + b"<a>" * 100_000, "MAX_NESTING"),
    "gml depth": (FILE, lambda: b"graph [ " + b"a [ " * 100_000, "MAX_NESTING"),
    "ensemble depth": ("jobs", lambda: tuning(nested(4)), "10 fields deep"),
    "announced size": (FILE, lambda: b"300001 1\n1 2 1\n", "MAX_VARIABLES"),
    "inline size": ("problems", lambda: b'{"type": "maxcut", "n": 300001, "edges": []}', "MAX_VARIABLES"),
    "drawn size": ("problems", lambda: drawn(type="sk", n=2001), "MAX_TERMS"),
    "count": ("jobs", lambda: tuning({"type": "sk"}, 501), "MAX_PROBLEMS"),
    "job memory": (
        "jobs",
        lambda: tuning({"type": "sk", "n": 1000}, hidden=65_536, steps=1),
        "MAX_JOB_MEMORY_GB",
    ),
    "json memory": ("jobs", lambda: b'{"problems": [' + b"[[]]," * 7_000_000 + b"0]}", "MAX_READ_MEMORY_GB"),
    "text memory": (FILE, lambda: gzip.compress(b"1,2\n" * 2**20, 1) * 15, "limit"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_too_much_is_refused_and_costs_the_api_little(post, case):
    path, body, words = TOO_MUCH[case]
    reply = post(path, body())
    assert reply.status_code == 413, reply.text
    assert words in reply.json()["detail"]


@pytest.mark.parametrize("count", [50_000, 150_000])
def test_a_list_of_nothing_but_faults_gets_a_short_answer(post, count):
    reply = post("problems", json.dumps({"type": "ising", "n": 1, "fields": [None] * count}))
    assert reply.json()["detail"].endswith(f"(and {count - 5} more)")


def test_heavy_input_within_the_limits_is_stored_and_costs_the_api_little(limited, post):
    assert post("problems", drawn(type="sk", n=1500)).json()["terms"] == 1_124_250
    edges = [[vertex, vertex + 1, 0.5] for vertex in range(120_000)]
    job = post(
        "jobs", json.dumps({"kind": "match", "problem": {"type": "maxcut", "n": 120_001, "edges": edges}})
    )
    assert limited.get(f"/v1/problems/{job.json()['spec']['problem']['id']}/content")["edges"] == edges
    assert "line 2" in post(FILE, gzip.compress(b"2 1\n1 7 1" + b"\n" * 2**22)).json()["detail"]


def test_earlier_bodies_take_no_memory_from_the_next(post):
    n = 250_000
    ring = f"{n} {n}\n" + "".join(f"{k + 1} {(k + 1) % n + 1} 0.5\n" for k in range(n))
    for seed in range(2):
        assert post(FILE, ring).status_code == 201
        reply = post("problems", drawn(type="sk", n=2000 - seed))
        assert reply.status_code == 201, reply.text


def test_one_reading_process_takes_body_after_body_and_is_replaced_if_it_dies(limited, post):
    def upload(n):
        ring = "".join(f"{k + 1} {(k + 1) % n + 1} 0.25\n" for k in range(n))
        assert post(FILE, f"{n} {n}\n{ring}").json()["terms"] == n
        children = psutil.Process(limited.process.pid).children()
        return [child for child in children if "reading_process" in " ".join(child.cmdline())]

    earlier, readers = upload(250_000), upload(250_001)
    assert set(earlier) & set(readers)
    for reader in readers:
        reader.kill()
        while reader.status() != psutil.STATUS_ZOMBIE or reader.num_threads() > 1:
            time.sleep(0.01)
    assert upload(250_002)


def test_uploads_run_no_code_and_open_no_file(post, tmp_path):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    os.mkfifo(pipe := tmp_path / "pipe")  # Whoever opened it would wait, and never answer.
    graph = (
        '<graphml><graph><node id="a"/><node id="b"/><edge source="a" target="b">{}</edge></graph></graphml>'
    )
    include = f'<include xmlns="http://www.w3.org/2001/XInclude" href="{pipe}" parse="text"/>'
    laughs = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(10))
    np.save(objects := io.BytesIO(), np.array([[Touch()]], object))
    for status, path, body in (
        (422, FILE, f'<!DOCTYPE graphml [<!ENTITY e SYSTEM "file://{pipe}">]>' + graph.format("&e;")),
        (422, FILE, f'<!DOCTYPE graphml [<!ENTITY e0 "ha">{laughs}]>' + graph.format("&e10;")),
        (201, FILE, f'<!DOCTYPE graphml SYSTEM "file://{pipe}">' + graph.format("")),
        (201, FILE, graph.format(include)),
        (422, FILE, objects.getvalue()),
        (422, FILE, archive("matrix.npy", objects.getvalue())),
        (422, FILE, archive(str(tmp_path / "ran"), b"")),
        (422, f"problems?filename={pipe}", b""),
        (422, "initializations/import", pickle.dumps(Touch())),
        (422, "initializations/import", archive("weights/data.pkl", pickle.dumps(Touch()))),
        (422, "initializations/import", (2**62).to_bytes(8, "little") + b"{}"),
    ):
        assert post(path, body).status_code == status, body
    assert list(tmp_path.iterdir()) == [pipe]


def test_a_full_queue_a_high_rate_and_a_slow_read_are_refused(tmp_path, operate):
    other = {"Authorization": "Bearer " + operate(tmp_path, {}, "tokens", "create", "other").split()[0]}
    limits = {"MAX_QUEUED_JOBS": "2", "MAX_REQUESTS_PER_MINUTE": "10", "MAX_READ_SECONDS": "1", "TOKEN": "t"}
    with Service(
        tmp_path, {f"METAVMC_{name}": value for name, value in limits.items()}, workers=0
    ) as service:

        def submit(key):
            return service.http.post("/v1/jobs", json=script(), headers={"Idempotency-Key": key})

        first, _, full = submit("a"), submit("b"), submit("c")
        assert (full.status_code, full.headers["Retry-After"]) == (429, "5")
        assert submit("a").json()["id"] == first.json()["id"]
        service.http.post(f"{first.headers['Location']}/cancel")
        assert submit("c").status_code == 202

        hasty = [service.http.get("/v1/me") for _ in range(20)][-1]
        assert hasty.status_code == 429
        assert 1 <= int(hasty.headers["Retry-After"]) <= 6
        assert service.http.get("/readyz").status_code == 200

        slow = service.http.post(
            "/v1/problems", content=drawn(type="random_regular", n=10**6, d=20), headers=other
        )
        assert "MAX_READ_SECONDS" in slow.json()["detail"]
        assert service.http.get("/v1/problems", headers=other).json()["items"] == []


def test_the_manual_gives_every_setting_and_each_limit_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    for name, field in (Settings.model_fields | Limits.model_fields).items():
        default = f"{field.default:,} |" if name.startswith("max_") else ""
        assert f"| `METAVMC_{name.upper()}` | {default}" in manual
