"""The stand-in must be as strict as CUDA, or the tests that use it prove nothing."""

import pytest
import torch
from tests.engine.stand_in_device import DEVICE, no_waits, waits


def test_it_computes_what_the_cpu_does():
    def work(device):
        weights = torch.tensor([[1.0, 2.0], [3.0, 5.0]], device=device, requires_grad=True)
        scale = torch.arange(1, 3, device=device) + torch.zeros(2, device=device)
        scale[0] += 1
        loss = (weights @ weights + torch.eye(2, device=device)).tanh().mul(scale).sum() + weights.pow(
            3
        ).sum()
        (slope,) = torch.autograd.grad(loss, weights, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), weights)
        wave = torch.complex(slope, curvature).detach()
        return (wave.conj() @ wave).unsqueeze_(0).abs().cpu()

    torch.testing.assert_close(work(DEVICE), work("cpu"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.ones(()).add_(x[0]),
        lambda x: torch.stack([x, torch.ones(3)]),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_it_refuses_mixed_devices(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"device|generator"):
        mistake(torch.ones(3, device=DEVICE))


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[0].item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.nonzero(),
        lambda x: torch.tensor([1.0], device=DEVICE),
        lambda x: torch.linalg.cholesky(x.diag()),
    ],
)
def test_it_notes_each_wait_for_the_host(wait):
    values = torch.ones(3, device=DEVICE)
    before = len(waits)
    wait(values)
    assert len(waits) > before


def test_plain_arithmetic_does_not_wait():
    with no_waits():
        values = torch.ones(3, device=DEVICE)
        values[1:] = 2
        values = torch.where(values > 1, values * torch.tensor(2.0), 0.0)[torch.arange(2, device=DEVICE)]
    assert values.tolist() == [0, 4]
