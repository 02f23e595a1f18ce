"""A classical job that the first release left unfinished goes on where it stopped."""

from pathlib import Path

import pytest
from tests.engine.hosts import Host

from metavmc.engine.runtime.checkpoints import Checkpoint

STORED = Path(__file__).parent / "stored"
"""Checkpoints of JOB at commit 3451d38. The first problem, a colouring, had ended in the last two."""
JOB = {
    "kind": "fine_tune",
    "seed": 0,
    "problems": [
        {"ensemble": {"type": "random_coloring", "n": 40, "c": 9, "colors": 3}},
        {"ensemble": {"type": "sk", "n": 40}, "count": 2},
    ],
    "initialization": "random",
    "steps": 300,
    "samples": 16,
    "hidden": 3,
}


@pytest.mark.parametrize("stage", ["coloring", "variational", "refine"])
def test_answers_networks_and_searches_carry_over(stage):
    stored = (STORED / f"format_1_{stage}.checkpoint").read_bytes()
    host, cancelling = Host("yield", 5), Host("cancel")
    host.checkpoint = cancelling.checkpoint = stored
    outcome, fresh = host.finish(JOB), Host().finish(JOB)
    assert outcome.result.values.tolist() == fresh.result.values.tolist()
    assert outcome.artifacts.keys() == fresh.artifacts.keys()
    assert [problem.steps for problem in outcome.result.problems] == [0, 300, 300]
    assert min(host.metrics) == Checkpoint.from_bytes(stored).state["row"]

    coloring, glass, _ = cancelling.finish(JOB).result.problems
    assert coloring.sweeps > 0
    assert (glass.steps > 0, glass.sweeps > 0) == (stage != "coloring", stage == "refine")
