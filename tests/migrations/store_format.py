"""Make the data folder of this format version, which every later version must open.

    python -m tests.migrations.store_format

Run it once for each release that changes what is stored, and never again for a version that is released.
"""

import hashlib
import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.harness import Service, wait_until

from metavmc.spec.base import FORMAT_VERSION
from metavmc_service import admin

STORED = Path(__file__).parent / "stored"

RING = {"type": "maxcut", "n": 8, "edges": [[i, (i + 1) % 8, 1 + i / 4] for i in range(8)]}
GRAPHS = {"type": "erdos_renyi", "n": 8}
GLASS = {"ensemble": {"type": "edwards_anderson", "shape": [3, 3]}, "seed": 1}
PROBLEMS = [
    RING | {"labels": list("abcdefgü")},
    {"type": "qubo", "n": 2, "terms": [[0, 0, -1], [0, 1, 2]], "offset": 3, "sense": "max"},
    {"type": "ising", "n": 2, "couplings": [[0, 1, -1]], "fields": [0.5, 0]},
    {"type": "pauli", "n": 2, "terms": [["ZZ", [0, 1], -1], ["X", [0], -0.5]]},
]
TRAINING = {"kind": "meta_train", "ensemble": GRAPHS, "tasks": 2, "inner_steps": 2, "validation_tasks": 2}
SAMPLING = {"kind": "sample", "problem": GLASS, "betas": [0.5], "chains": 4, "draws": 50}
ENDED = {
    "fixed": TRAINING | {"name": "fixed", "conditioned": False, "outer_steps": 2},
    "conditioned": TRAINING | {"name": "conditioned", "outer_steps": 2},
    "solved": {"kind": "fine_tune", "problems": PROBLEMS, "steps": 3},
    "colored": {
        "kind": "fine_tune",
        "problems": [RING | {"type": "coloring", "edges": [[0, 1]], "colors": 2}],
    },
    "tuned": {"kind": "fine_tune", "problems": [RING], "initialization": "fixed", "steps": 3},
    "matched": {"kind": "match", "problem": RING},
    "sampled": SAMPLING,
    "study": {"kind": "study", "ensemble": GRAPHS, "starts": ["random"], "count": 2, "steps": 2},
}
INTERRUPTED = {
    "tuning": {"kind": "fine_tune", "problems": [RING], "steps": 400, "samples": 16_384},
    "training": TRAINING | {"name": "resumed", "conditioned": False, "outer_steps": 240, "samples": 4096},
    "sampling": SAMPLING | {"method": "local", "draws": 400, "thin": 20_000, "burn_in": 10},
}


def fill(service):
    service.http.post("/v1/problems?filename=path.rudy", content=b"3 2\n1 2 1\n2 3 -1\n").raise_for_status()
    ids = {name: service.run(spec | {"seed": 1})["job_id"] for name, spec in ENDED.items()}
    ids["failed"] = service.submit({"kind": "sample", "state": {"job_id": ids["sampled"]}})
    assert service.job(ids["failed"], wait=60)["status"] == "failed"
    for name, spec in INTERRUPTED.items():
        ids[name] = interrupt(service, spec | {"seed": 1})
    return ids


def interrupt(service, spec):
    id = service.submit(spec)
    wait_until(lambda: len(service.steps(id)) > 1)
    service.http.post(f"/v1/jobs/{id}/cancel")
    assert service.job(id, wait=60)["status"] == "cancelled", f"make this job longer: {spec}"
    return id


def contents(service):
    """What must read the same in every later version."""

    def digest(path):
        return hashlib.sha256(service.http.get(path).raise_for_status().content).hexdigest()[:16]

    def job(found):
        path = f"/v1/jobs/{found['id']}"
        result = service.http.get(f"{path}/result").json()
        return {name: found[name] for name in ("kind", "status", "submitted_by", "created_at")} | {
            "values": [problem.get("value") for problem in result.get("problems") or ()],
            "points": len(service.steps(found["id"])),
            "artifacts": {name: digest(f"{path}/artifacts/{name}") for name in result.get("artifacts", ())},
            "children": jobs(parent=found["id"]),
        }

    def jobs(**among):
        return {found["id"]: job(found) for found in service.get("/v1/jobs", **among)["items"]}

    return {
        "jobs": jobs(),
        "problems": {
            found["id"]: [found["type"], found["terms"]] for found in service.get("/v1/problems")["items"]
        },
        "initializations": {
            found["id"]: [found["name"], digest(f"/v1/initializations/{found['id']}/weights")]
            for found in service.get("/v1/initializations")["items"]
            if found["job_id"]
        },
    }


def main():
    os.environ.pop("METAVMC_DATABASE_URL", None)
    folder = STORED / f"format_{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as data:
        token = admin.create_token(Path(data), "fixture", read_only=False)
        with Service(data, {"METAVMC_TOKEN": token}) as service:
            ids = fill(service)
            expected = {"token": token, "ids": ids, "contents": contents(service)}
        (file := folder / "metavmc.sqlite").unlink(missing_ok=True)
        with closing(sqlite3.connect(Path(data, file.name), isolation_level=None)) as connection:
            connection.execute("DELETE FROM workers")
            connection.execute("VACUUM INTO ?", [str(file)])
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
