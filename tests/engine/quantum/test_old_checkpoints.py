"""A job that the first release left unfinished goes on from its best networks."""

from pathlib import Path

import pytest
from tests.engine.dense_paulis import lowest, ring
from tests.engine.hosts import Host

from metavmc.engine.quantum.solver import CARRIED_OVER

PROBLEMS = [ring(4, X=1), ring(8, XX=1, YY=1, ZZ=1, Z=-2.2), ring(5, XX=1, YY=1, ZZ=1)]
JOB = {"kind": "fine_tune", "problems": PROBLEMS, "seed": 0, "samples": 64, "hidden": 6}
CHECKPOINT = Path(__file__).parent / "stored" / "format_1.checkpoint"
"""Of JOB at commit 3451d38, after 80 steps. The first problem had ended."""


@pytest.mark.parametrize("interruption", [None, "yield"])
def test_its_answers_and_networks_are_kept(interruption):
    host = Host(interruption, 3)
    host.checkpoint = CHECKPOINT.read_bytes()
    ended, *carried = host.finish(JOB | {"steps": 5}).result.problems
    assert CARRIED_OVER not in ended.notes
    assert ended.value == pytest.approx(-4, rel=1e-3)
    assert carried[0].quantum.sector.value == 2
    fresh = Host().finish(JOB | {"steps": 5}).result.problems[1:]
    for problem, found, anew in zip(PROBLEMS[1:], carried, fresh, strict=True):
        assert CARRIED_OVER in found.notes
        assert abs(found.value - lowest(problem)) < abs(anew.value - lowest(problem)) / 2
