"""The dense step of stochastic reconfiguration."""

import pytest
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import NUMBA, TORCH
from metavmc.engine.kernels.threads import set_thread_count, thread_count


def drawn(groups: int, samples: int, parameters: int) -> tuple[Tensor, Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    shares = torch.rand(samples, generator=generator).softmax(0).repeat(groups, 1)
    rows = 3 + torch.randn(groups * samples, parameters, generator=generator)
    return rows, shares, torch.randn(groups * samples, generator=generator)


@pytest.mark.parametrize("holomorphic", [False, True])
@pytest.mark.parametrize("parameters", [26, 590, 900])
def test_the_fit_is_the_least_squares_solution(parameters: int, holomorphic: bool) -> None:
    rows, shares, changes = drawn(2, 301, parameters)
    if holomorphic:
        rows[301:] = torch.cat([-rows[:301, parameters // 2 :], rows[:301, : parameters // 2]], 1)
    centred = torch.cat([own - shares[0] @ own for own in rows.chunk(2)]).double()
    weighted = centred.T * shares.flatten()
    expected = torch.linalg.solve(
        weighted @ centred + 0.1 * torch.eye(parameters), weighted @ changes.double()
    )
    for backend in NUMBA, TORCH:
        found = backend.sr.fit(rows[: 301 if holomorphic else None].clone(), shares, changes, 0.1)
        assert torch.allclose(found, expected.float(), atol=2e-4)


def test_the_threads_change_no_bit_of_a_fit() -> None:
    rows, shares, changes = drawn(2, 400, 1000)
    threads, found = thread_count(), []
    for count in 1, threads:
        set_thread_count(count)
        found.append(
            torch.stack([NUMBA.sr.fit(rows[:end].clone(), shares, changes, 1e-3) for end in (400, 800)])
        )
    assert torch.equal(*found)


def test_derivatives_that_overflowed_give_no_number() -> None:
    rows, shares, changes = drawn(1, 20, 30)
    rows[3, 4] = torch.inf
    assert not NUMBA.sr.fit(rows, shares, changes, 1e-3).isfinite().any()
