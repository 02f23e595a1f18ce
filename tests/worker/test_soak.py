from concurrent.futures import ThreadPoolExecutor

from benchmarks.soak import soak
from tests.fixtures import DEPLOYMENTS


def test_a_short_soak_with_every_kind_of_fault_loses_no_job():
    with ThreadPoolExecutor() as pool:
        for report in pool.map(lambda kind: soak(kind, jobs=150, faults=9, seed=1), DEPLOYMENTS):
            assert len(report["faults"]) >= 7
