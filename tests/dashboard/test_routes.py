"""The dashboard's own routes."""

import io
import json
import re

import httpx
import numpy as np
import pytest
from tests.harness import Service

from metavmc.spec.examples import EXAMPLES
from metavmc.spec.results import RESULT
from metavmc.summary.blocks import PAGE
from metavmc.summary.context import Context
from metavmc.summary.results import summarize
from metavmc_service.dashboard import draws
from metavmc_service.dashboard.stored_results import read_result
from metavmc_service.db import outputs
from metavmc_service.db.database import Database


def test_files_are_open_compressed_and_kept_and_data_is_not_open(site):
    with httpx.Client(base_url=site.url, trust_env=False) as anyone:
        page = anyone.get("/")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        folder = re.search(r'src="(.+)/main.js"', page.text)[1]
        script = anyone.get(f"/{folder}/plotly.min.js")
        assert script.num_bytes_downloaded < len(script.content) / 2
        assert "immutable" in script.headers["cache-control"]
        for path in (f"/{folder}/..%2Fassets.py", "/static/dashboard/older/main.js"):
            assert anyone.get(path).status_code == 404
        for part in ("curve", "summary", "headline", "couplings/0", "states/0"):
            assert anyone.get(f"/dashboard/jobs/any/{part}").status_code == 401
        assert anyone.get("/dashboard/initializations").status_code == 401


def test_a_long_curve_is_thinned_evenly_and_a_huge_problem_is_not_drawn(tmp_path):
    with Service(tmp_path, workers=0) as service:
        id = service.submit({"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": 9000}}]})
        names = {77_777: "validation"}
        points = [
            (step, f'{{"step":{step},"stage":"train","{names.get(step, "mean")}":1}}')
            for step in range(123_456)
        ]
        with Database(None, tmp_path).write() as connection:
            outputs.add_points(connection, id, points)
        curve = service.get(f"/dashboard/jobs/{id}/curve")
        assert curve["count"] == len(points)
        ends = {*range(200), *range(123_256, 123_456)}
        assert [point["step"] for point in curve["points"]] == sorted({*ends, *range(0, 123_456, 64), 77_777})
        assert service.get(f"/dashboard/jobs/{id}/couplings/0") is None
        assert service.get(f"/dashboard/jobs/{id}/headline") is None
        (row,) = service.get(f"/dashboard/jobs/{id}/summary")["blocks"]
        assert row["blocks"][0]["footer"].startswith(f"{len(curve['points']):,} of 123,456 points")


@pytest.mark.parametrize("name", ["glasses", "quantum", "disorder"])
def test_a_stored_result_reads_like_its_model(site, name):
    stored = site.run(EXAMPLES[name].request)
    for problem in stored["problems"]:
        problem.pop("stopped_by", None)  # As in the results of earlier releases.
    read, validated = read_result(text := json.dumps(stored).encode()), RESULT.validate_json(text)
    for view, model in zip(read.problems, validated.problems, strict=True):
        assert model.model_copy(update={field: getattr(view, field) for field, _ in model}) == model
    assert summarize(read, Context(PAGE)) == summarize(validated, Context(PAGE))


def test_draws_are_chosen_from_hot_to_cold_within_a_budget(monkeypatch):
    rng = np.random.default_rng(0)
    betas, states = rng.permutation(30), rng.integers(-1, 9, (30, 6, 3, 7), np.int8)
    np.savez(file := io.BytesIO(), betas=betas, states=states)
    shown = draws.last_draws(file.getvalue(), 0)
    chosen = [betas[each["temperature"]] for each in shown]
    assert (len(chosen), chosen[0], chosen[-1], sorted(chosen)) == (12, 0, 29, chosen)
    assert all(each["states"] == states[each["temperature"], :4, -1].tolist() for each in shown)
    monkeypatch.setattr(draws, "MOST_VALUES", 10)
    coldest = int(betas.argmax())
    assert draws.last_draws(file.getvalue(), 0) == [
        {"temperature": coldest, "states": states[coldest, :1, -1].tolist()}
    ]
