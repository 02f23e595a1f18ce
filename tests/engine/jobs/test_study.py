import csv

import matplotlib.image
import pytest

import metavmc
from metavmc.spec.jobs import Study

TRAINING = {"conditioned": False, "outer_steps": 50, "tasks": 4, "inner_steps": 5, "validation_tasks": 4}


@pytest.mark.parametrize(("reference", "ceiling"), [("best", 1.0), ("sdp", 0.995)])
def test_a_study_compares_starts_on_the_same_problems(reference, ceiling, tmp_path):
    job = {
        "kind": "study",
        "seed": 0,
        "ensembles": [{"type": "perturbed_graph", "n": 16, "sigma": sigma} for sigma in (0.2, 0.4)],
        "starts": ["random", {"label": "=1+1 $^{", "train": TRAINING}, "builtin"],
        "count": 6,
        "steps": 20,
        "reference": reference,
    }
    result = metavmc.run(job, store=metavmc.LocalStore(), output=tmp_path)
    assert [row.ensemble for row in result.table[::3]] == [
        f"perturbed_graph, sigma {s}, n 16" for s in (0.2, 0.4)
    ]
    for random, trained, builtin in (result.table[:3], result.table[3:]):
        assert random.scores[0].mean < trained.scores[0].mean < builtin.scores[0].mean <= ceiling
        assert builtin.scores[20].mean > 0.93
    with (tmp_path / "curves.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * 3 * 21
    assert rows[21]["start"] == "'=1+1 $^{"
    assert float(rows[15]["mean"]) == result.table[0].scores[15].mean
    assert matplotlib.image.imread(tmp_path / "figure.png").std() > 0.05


def test_a_reference_of_zero_gives_plain_values():
    job = {
        "kind": "study",
        "ensemble": {"type": "erdos_renyi", "n": 4, "p": 0},
        "starts": ["random"],
        "steps": 1,
    }
    result = metavmc.run(job)
    assert (result.reference, result.table[0].scores[1].mean) == ("none", 0)
    assert "plain values" in result.notes[0]


def test_the_preset_is_the_papers_experiment_and_can_be_overridden():
    study = Study(preset="figure1")
    assert [panel.sigma for panel in study.panels] == [0.3, 0.5, 0.7]
    assert (len(study.starts), study.count, study.steps, study.reference) == (5, 32, 300, "sdp")
    assert Study(**study.model_dump(mode="json")) == study
    assert Study(preset="figure1", ensemble={"type": "sk"}, steps=5).panels[0].type == "sk"


def test_a_higher_score_is_better_also_for_a_positive_minimum():
    base = {"type": "qubo", "n": 2, "terms": [[0, 0, -30], [1, 1, 20]], "offset": 100}
    job = {"kind": "study", "ensemble": {"type": "perturbed_weights", "base": base}, "count": 3, "steps": 0}
    random, builtin = metavmc.run(job | {"starts": ["random", "builtin"], "seed": 0}).table
    assert random.scores[0].mean < 0.8 < builtin.scores[0].mean <= 1


def test_a_studys_start_does_not_take_the_default_name():
    assert Study(ensemble={"type": "sk"}, starts=[{"train": {"tasks": 2}}]).curves[0].train.name == "study"
