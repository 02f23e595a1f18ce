"""The OpenAPI schema against the running service. METAVMC_FUZZ_EXAMPLES makes the search longer."""

import json
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import get_args

import jsonschema_rs
import pytest
from tests.harness import SCRIPTED_ENGINE, Service, script
from tests.migrations.store_format import ENDED, STORED

from metavmc.spec.base import FORMAT_VERSION
from metavmc.spec.jobs import JobSpec

TRIANGLE = {"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2, 2.5]]}
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


@pytest.fixture(scope="module")
def schema(service):
    return service.get("/openapi.json")


def faults(schema, part, value):
    validator = jsonschema_rs.Draft202012Validator(part | {"components": schema["components"]})
    return [error.message for error in validator.iter_errors(value)]


def test_every_job_kind_has_an_example_and_every_example_fits(schema):
    for path in ("/v1/problems", "/v1/initializations/match", "/v1/jobs"):
        body = schema["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        examples = [example["value"] for example in body["examples"].values()]
        assert [faults(schema, body["schema"], example) for example in examples] == [[]] * len(examples)
    kinds = {spec.model_fields["kind"].default for spec in get_args(JobSpec)}
    assert {example["kind"] for example in examples} == kinds


def test_the_replies_about_real_jobs_of_every_kind_fit(schema, tmp_path):
    data = shutil.copytree(STORED / f"format_{FORMAT_VERSION}", tmp_path / "data")
    stored = json.loads((data / "expected.json").read_text())
    with Service(data, {"METAVMC_TOKEN": stored["token"]}, workers=0) as service:
        for name, route in product(ENDED, ("/v1/jobs/{id}", "/v1/jobs/{id}/result", "/v1/jobs/{id}/metrics")):
            shape = schema["paths"][route]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
            assert faults(schema, shape, service.get(route.format(id=stored["ids"][name]))) == []


def test_a_generated_client_would_send_no_default_and_get_files_as_bytes(schema):
    study = schema["components"]["schemas"]["Study"]
    assert [name for name, field in study["properties"].items() if "default" in field] == study["required"]
    assert study["properties"]["steps"]["description"].endswith("Default: `300`.")
    weights = schema["paths"]["/v1/initializations/{ref}/weights"]["get"]["responses"]["200"]["content"]
    assert weights["application/octet-stream"]["schema"]["format"] == "binary"


def test_generated_requests_meet_no_server_error_and_no_answer_outside_the_schema(deployment, tmp_path):
    small = {"METAVMC_MAX_VARIABLES": "2000", "METAVMC_MAX_TERMS": "20000"}
    with Service(tmp_path / "data", deployment | SCRIPTED_ENGINE | small) as service:
        job = service.run(script("fuzzed"))["job_id"]
        problem = service.http.post("/v1/problems", json=TRIANGLE).json()["id"]
    known = {"jobs": [job], "problems": [problem]}
    settings = [f"dictionaries.{name}.values = {json.dumps(ids)}" for name, ids in known.items()]
    settings += ['dictionaries.starts.values = ["builtin", "fuzzed@1"]', "parameters.wait = 0"]
    settings += ['parameters.ref = { dictionary = "starts", probability = 0.5 }']
    for name in known:
        settings += ["[[operations]]", f'include-path-regex = "^/v1/{name}/"']
        settings += [f'parameters.id = {{ dictionary = "{name}", probability = 0.5 }}']
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    longer = os.environ.get("METAVMC_FUZZ_EXAMPLES")
    options = {
        "checks": ",".join(CHECKS),
        "phases": "examples,fuzzing,stateful" if longer else "examples,fuzzing",
        "max-examples": longer or 10,
        "seed": 1,
        "generation-database": "none",
        "suppress-health-check": "all",
        "exclude-operation-id": "stream_events",  # It would last as long as a job that no worker takes.
    }
    # Without a worker, whatever is accepted stays queued.
    with Service(tmp_path / "data", deployment | small, workers=0) as service:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        command += [f"--{name}={value}" for name, value in options.items()]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(ran.stdout)
        assert ran.returncode == 0, ran.stderr + service.log[-5000:]
        assert "Traceback" not in service.log
        assert service.get("/v1/jobs", status="queued")["items"]
