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


def timed(action):
    began = time.perf_counter()
    answer = action()
    return time.perf_counter() - began, answer


def show(name, action, repeats):
    median = statistics.median(timed(action)[0] for _ in range(repeats))
    print(f"{name:42} {1000 * median:8.1f} ms", flush=True)


def measure(service):
    def post(path, **content):
        return service.http.post(path, **content).raise_for_status().json()

    def tuning(problem, **fields):
        return {"kind": "fine_tune", "problems": [problem], "seed": 0} | fields

    tiny = tuning({"type": "maxcut", "n": 5, "edges": [[i, (i + 1) % 5] for i in range(5)]})
    service.run(tiny)
    time.sleep(1)
    show("Tiny job: submit, wait, result", lambda: service.run(tiny), 40)
    graph = {"ensemble": {"type": "erdos_renyi", "n": 100}}
    show("Match at n = 100", lambda: post("/v1/initializations/match", json={"problem": graph}), 15)

    second = tuning(graph, time_limit=1, steps=10**6, refine=False, bound=False)
    runs = [timed(lambda: service.run(second)) for _ in range(3)]
    added = statistics.median(whole - result["timing"]["compute_seconds"] for whole, result in runs)
    points = len(service.steps(runs[-1][1]["job_id"]))
    print(f"{'Added to a job of 1 s':42} {1000 * added:8.1f} ms, with {points} metric points", flush=True)

    random = np.random.default_rng(0)
    edges = random.integers(VERTICES, size=(2, EDGES, 2))
    rudy = f"{VERTICES} {EDGES}\n" + "".join(f"{i + 1} {j + 1} 1\n" for i, j in edges[0].tolist())
    as_json = json.dumps({"type": "maxcut", "n": VERTICES, "edges": edges[1].tolist()})
    show("Upload of a million edges, rudy", lambda: post("/v1/problems?format=rudy", content=rudy), 1)
    show("Upload of a million edges, JSON", lambda: post("/v1/problems", content=as_json), 1)
    large = {"id": service.get("/v1/problems", limit=1)["items"][0]["id"]}
    whole, result = timed(lambda: service.run(tuning(large, time_limit=1, bound=False)))
    print(
        f"{'Added to a job on that graph':42} {1000 * (whole - result['timing']['compute_seconds']):8.1f} ms"
    )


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
