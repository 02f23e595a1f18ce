"""The scripts in examples/ and the code in the manual, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy

from metavmc.spec.starts import import_start

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(service, tmp_path):
    def call(*command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        settings = os.environ | {"METAVMC_URL": service.url, "PATH": path}
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


def code_of(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    assert blocks
    return "\n".join(blocks)


def test_submit_poll_and_fetch(run, tmp_path):
    job = run("python", ROOT / "examples/submit.py").strip()
    result = json.loads(run("python", ROOT / "examples/poll.py", job))
    assert result["scores"]["gain"]["mean"] > 0
    assert "visible_bias (50,)" in run("python", ROOT / "examples/fetch.py", "daily")
    (file,) = tmp_path.glob("daily@*.safetensors")
    assert import_start(file.read_bytes()).info.n == 50


def test_the_demo_shows_the_learned_start_ahead(run):
    rows = re.findall(r"^(learned|random) +\S+ +(\S+) \+-", run("python", ROOT / "examples/demo.py"), re.M)
    shares = {start: float(share) for start, share in rows}
    assert shares["random"] < 0.975 <= shares["learned"] <= 1


def test_the_python_page(run, tmp_path):
    run("python", "-c", code_of("python.md", "python"))
    assert (tmp_path / "results/solutions.csv").exists()


def test_the_command_line_page(run, tmp_path):
    run("bash", "-euc", code_of("cli.md", "sh"))
    assert json.loads((tmp_path / "result.json").read_text())["problems"][0]["value"] == 4
    assert (tmp_path / "results/solutions.csv").exists()


def test_the_page_on_sampling(run, tmp_path):
    assert "Averages over 32 problems" in run("bash", "-euc", code_of("sampling.md", "sh"))
    assert "True []" in run("python", "-c", code_of("sampling.md", "python"))


def test_the_readme(run, tmp_path):
    output = run("bash", "-euc", code_of("../README.md", "sh"))
    result = json.loads(output[output.rindex('{"job_id"') :])
    assert [problem["start"]["initialization"]["name"] for problem in result["problems"]] == ["daily"] * 2
    assert safetensors.numpy.load_file(tmp_path / "daily.safetensors")["weight"].shape == (50, 50)
    value, bound, _ = run("python", "-c", code_of("../README.md", "python")).split()
    assert float(bound) <= float(value) < 0


def test_the_page_on_starts(run):
    assert "mean=" in run("python", "-c", code_of("starts.md", "python"))
