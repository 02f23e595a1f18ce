"""What the service adds to a job: `python -m benchmarks.service [embedded|postgres]`, from the checkout."""

import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np
from tests.harness import Postgres, Redis, Service

EDGES, VERTICES = 1_000_000, 200_000
RING = {"type": "maxcut", "n": 5, "edges": [[i, (i + 1) % 5] for i in range(5)]}
TINY = {"kind": "fine_tune", "problems": [RING], "seed": 0}


def timed(action):
    began = time.perf_counter()
    answer = action()
    return time.perf_counter() - began, answer


def show(name, action, repeats):
    median = statistics.median(timed(action)[0] for _ in range(repeats))
    print(f"{name:42} {1000 * median:8.1f} ms", flush=True)


def show_added(name, service, spec):
    runs = [timed(lambda: service.run(spec)) for _ in range(3)]
    added = statistics.median(whole - result["timing"]["compute_seconds"] for whole, result in runs)
    points = len(service.steps(runs[-1][1]["job_id"]))
    print(f"{name:42} {1000 * added:8.1f} ms, with {points} metric points", flush=True)


def measure(service):
    def post(path, **content):
        return service.http.post(path, **content).raise_for_status().json()

    def tuning(problem, **fields):
        return {"kind": "fine_tune", "problems": [problem], "seed": 0} | fields

    service.run(TINY)
    time.sleep(1)
    show("Tiny job: submit, wait, result", lambda: service.run(TINY), 40)
    graph = {"ensemble": {"type": "erdos_renyi", "n": 100}}
    show("Match at n = 100", lambda: post("/v1/initializations/match", json={"problem": graph}), 15)

    second = tuning(graph, time_limit=1, steps=10**6, refine=False, bound=False)
    show_added("Added to a job of 1 s", service, second)

    small = {"ensemble": {"type": "erdos_renyi", "n": 20}}
    long = service.run(tuning(small, steps=100_000, refine=False, bound=False))["job_id"]
    show(
        "Fetching 100,000 metric points",
        lambda: service.http.get(f"/v1/jobs/{long}/metrics").raise_for_status(),
        5,
    )

    random = np.random.default_rng(0)
    edges = random.integers(VERTICES, size=(2, EDGES, 2))
    rudy = f"{VERTICES} {EDGES}\n" + "".join(f"{i + 1} {j + 1} 1\n" for i, j in edges[0].tolist())
    as_json = json.dumps({"type": "maxcut", "n": VERTICES, "edges": edges[1].tolist()})
    show("Upload of a million edges, rudy", lambda: post("/v1/problems?format=rudy", content=rudy), 1)
    show("Upload of a million edges, JSON", lambda: post("/v1/problems", content=as_json), 1)
    large = {"id": service.get("/v1/problems", limit=1)["items"][0]["id"]}
    show_added("Added to a job of 1 s on that graph", service, tuning(large, time_limit=1, bound=False))


def main(deployment="embedded"):
    with ExitStack() as stack:
        env = {}
        if deployment == "postgres":
            env["METAVMC_DATABASE_URL"] = stack.enter_context(Postgres()).new_database()
            env["METAVMC_BROKER_URL"] = stack.enter_context(Redis()).url
        data = stack.enter_context(tempfile.TemporaryDirectory())
        measure(stack.enter_context(Service(data, env)))


if __name__ == "__main__":
    main(*sys.argv[1:])
