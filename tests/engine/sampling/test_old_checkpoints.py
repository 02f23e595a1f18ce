"""Sampling jobs that the first release left unfinished go on where they were."""

from pathlib import Path

import pytest
from tests.engine.hosts import Host

from metavmc.engine.sampling.old_checkpoints import REDONE

GLASS = {"ensemble": {"type": "edwards_anderson", "shape": [3, 3]}}
JOB = {
    "kind": "sample",
    "seed": 1,
    "problem": GLASS,
    "betas": [0.5, 1.0],
    "draws": 20,
    "thin": 1,
    "burn_in": 5,
}
NEURAL = {"steps": 30, "population": 64, "samples": 128, "sweeps": 1, "name": "net"}
JOBS = {
    "tempering": JOB | {"problem": None, "problems": [GLASS | {"count": 2}], "method": "parallel_tempering"},
    "variational": JOB | {"neural": NEURAL, "effort": 0.01},
    "likelihood": JOB | {"neural": NEURAL | {"training": "likelihood"}, "effort": 0.01},
    "neural_draws": JOB | {"neural": NEURAL, "effort": 0.01},
}
STORED = Path(__file__).parent / "stored"
"""From commit 3451d38, within the second problem's draws, the second beta's training, or the draws."""


@pytest.mark.parametrize("name", JOBS)
def test_a_run_goes_on_from_its_states_and_weights(name):
    host, whole = Host("yield", 4), Host().finish(JOBS[name])
    host.checkpoint = (STORED / f"{name}.checkpoint").read_bytes()
    resumed = host.finish(JOBS[name])
    assert min(host.metrics) > 2
    assert (REDONE in resumed.result.notes) == (name in ("variational", "likelihood"))
    for found, expected in zip(resumed.result.temperatures, whole.result.temperatures, strict=True):
        if expected.network:  # Training rounds differently on another CPU.
            assert found.network.energy.mean == pytest.approx(expected.network.energy.mean, abs=0.3)
            assert found.energy.mean == pytest.approx(expected.energy.mean, abs=5 * expected.energy.error)
        else:
            assert found.energy.mean == pytest.approx(expected.energy.mean)
            assert found.entropy.mean == pytest.approx(expected.entropy.mean, abs=expected.entropy.error)
            assert found.acceptance == pytest.approx(expected.acceptance)
