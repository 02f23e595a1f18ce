import csv
import json
from pathlib import Path

import arviz_stats
import numpy as np
import pytest

import metavmc


def test_a_file_is_sampled_and_its_draws_open_in_arviz(cli, service):
    result = json.loads(cli("sample", "ring.txt", "--beta", "0.5,1", "--json", "-o", "draws.npz").out)
    assert result["converged"]
    with metavmc.Client(service.url) as client:
        tree = client.arviz(result["job_id"])
    assert dict(tree.posterior["state"].sizes) == {"chain": 16, "draw": 1000, "beta": 2, "variable": 5}
    assert tree.posterior["energy"].sel(beta=1).mean() == pytest.approx(
        result["temperatures"][1]["energy"]["mean"]
    )
    assert arviz_stats.ess(tree, var_names="energy")["energy"].min() > 1000
    np.testing.assert_array_equal(metavmc.to_arviz("draws.npz").posterior["state"], tree.posterior["state"])


def test_the_summary_of_an_average_names_each_failure(cli):
    family = ["--ensemble", "edwards_anderson", "--shape", "3x3", "--count", "2"]
    out = cli("sample", *family, "--beta", "0.5", "--chains", "2", "-o", "draws.npz").out
    assert "Averages over 2 problems" in out
    assert "At beta 0.5: Problem 0: Too few chains" in out
    assert metavmc.to_arviz("draws.npz").posterior["energy"].dims == ("chain", "draw", "problem", "beta")


def test_a_graph_is_coloured_and_its_colourings_are_sampled(cli):
    assert json.loads(cli("solve", "ring.txt", "--colors", "2", "--json").out)["problems"][0]["value"] == 1
    assert "free energy" in cli("sample", "ring.txt", "--colors", "3", "--beta", "1", "--draws", "200").out


def test_a_tuned_wavefunction_is_sampled(cli):
    tuned = json.loads(cli("solve", "ring.txt", "--no-refine", "--steps", "2", "--json").out)
    result = json.loads(cli("sample", "--state", tuned["job_id"], "--thin", "2", "--json").out)
    found, known = result["temperatures"][0]["energy"], tuned["problems"][0]["variational"]
    assert found["mean"] == pytest.approx(-known["mean"], abs=5 * known["error"] + 0.05)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ring.txt"], "--beta"),
        (["ring.txt", "--beta", "1", "-o", "draws.png"], ".npz"),
        (["--beta", "1"], "name problem files"),
        (["ring.txt", "--beta", "hot"], "betas.0"),
        (["ring.txt", "--beta", "1", "--draws", "1000000000"], "draws would fit"),
    ],
)
def test_mistakes_are_named(cli, arguments, words):
    assert words in cli("sample", *arguments, code=2).err


def test_the_verdict_comes_first_and_decides_a_strict_exit_code(cli):
    job = ("sample", "ring.txt", "--beta", "0.5", "--beta", "1", "--seed", "1")
    assert cli(*job, "--strict").out.startswith("Converged")
    assert cli(*job, "--chains", "2").out.startswith("NOT converged at beta 0.5, 1")
    result = json.loads(cli(*job, "--chains", "2", "--strict", "--json", "-o", "t.csv", code=4).out)
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [(row["converged"], float(row["energy"]), float(row["energy_error"])) for row in rows] == [
        ("False", *found["energy"].values()) for found in result["temperatures"]
    ]
