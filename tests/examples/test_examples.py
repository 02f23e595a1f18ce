"""The scripts in examples/ and the example requests, run as they are written."""

import json
import re
from typing import get_args

import pytest
from tests.examples.manual import ROOT

import metavmc
from metavmc.spec.examples import EXAMPLES
from metavmc.spec.jobs import JobSpec
from metavmc.spec.starts import import_start


def test_submit_poll_and_fetch(run, tmp_path):
    job = run("python", ROOT / "examples/submit.py").strip()
    result = json.loads(run("python", ROOT / "examples/poll.py", job))
    assert result["scores"]["learned"]["mean"] > result["scores"]["random"]["mean"]
    assert "visible_bias (50,)" in run("python", ROOT / "examples/fetch.py", "daily")
    (file,) = tmp_path.glob("daily@*.safetensors")
    assert import_start(file.read_bytes()).info.n == 50


def test_the_demo_times_both_searches_on_unseen_graphs(run):
    printed = run("python", ROOT / "examples/demo.py")
    cuts = re.findall(r"^\d +(\S+) +\d+ ms +\d+ ms$", printed, re.M)
    assert len(set(cuts)) == 4
    assert "times as fast" in printed


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_request_runs_and_is_plotted(service, name):
    with metavmc.Client(service.url) as client:
        result = client.run(EXAMPLES[name].request | {"seed": 1})
    assert result.stop_reason in ("completed", "optimal")
    assert getattr(result, "converged", True)
    assert not any(getattr(problem, "error", None) for problem in getattr(result, "problems", ()))
    charts = [axes for axes in metavmc.plot(result).axes if axes.get_visible()]
    assert charts
    assert all(axes.has_data() and axes.get_title() for axes in charts)


def test_every_job_kind_has_an_example():
    kinds = {spec.model_fields["kind"].default for spec in get_args(JobSpec)}
    assert {example.request["kind"] for example in EXAMPLES.values()} == kinds
