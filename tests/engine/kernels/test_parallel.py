import numba
import numpy as np
import pytest
import torch

from metavmc.engine.kernels.backends import NUMBA, TORCH, set_threads
from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.simd import subroutine


@subroutine
def visit(job, visits, size):
    visits[job] += len(np.empty(size, np.uint8))


@numba.njit
def visit_all(jobs, *arguments):
    in_threads(visit, jobs, arguments, True)


@pytest.mark.parametrize("jobs", [0, 1, 2, 7])
def test_each_job_runs_once(jobs):
    visits = np.zeros(8, int)
    visit_all(jobs, visits, 1)
    assert visits.tolist() == [1] * jobs + [0] * (8 - jobs)


def test_a_job_without_memory_fails_the_call():
    with pytest.raises(MemoryError):
        visit_all(2, np.zeros(2, int), 2**60)


def test_threads_that_share_a_solve_change_no_bit():
    generator, threads = torch.Generator().manual_seed(0), numba.get_num_threads()
    left, columns, targets = (
        torch.randn(3, *shape, generator=generator) for shape in ((5, 288), (288, 48), (2, 288))
    )
    arguments, found = (left, columns.mT, torch.full((3, 288), 0.1), targets, 1.0), []
    try:
        for count in (1, 2):
            set_threads(count)
            found.append(NUMBA.sr.solve(*arguments))
    finally:
        set_threads(threads)
    assert torch.equal(*found)
    assert torch.allclose(found[0], TORCH.sr.solve(*arguments), atol=1e-4)
