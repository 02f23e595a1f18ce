import pytest
import torch
from tests.engine.kernels.compiled import compiled

from metavmc.engine.kernels import streams

triton = pytest.importorskip("triton")
tl = triton.language
from metavmc.engine.kernels.gpu_streams import random_bits, substream, uniform  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def draw(keys, index, parts, bits, uniforms):
    lanes = tl.arange(0, 64)
    part = substream(tl.load(keys + lanes), index)
    tl.store(parts + lanes, part)
    tl.store(bits + lanes, random_bits(part, lanes * 33_000_000).to(tl.int64))
    tl.store(uniforms + lanes, uniform(substream(tl.load(keys), 3), lanes))


def drawn(index=1, device="cpu"):
    keys = torch.randint(-(2**63), 2**63 - 1, (64,), generator=torch.Generator().manual_seed(0)).to(device)
    outputs = torch.empty_like(keys), torch.empty_like(keys), torch.empty(64, device=device)
    draw[(1,)](keys, index, *outputs)
    return keys.cpu(), *(output.cpu() for output in outputs)


@pytest.mark.parametrize("index", [0, 1, -5, 2**31 - 1, 2**40])
def test_triton_draws_the_same_numbers(index):
    keys, parts, bits, uniforms = drawn(index, DEVICE)
    lanes = torch.arange(64)
    assert torch.equal(parts, streams.substream(keys, torch.tensor(index)))
    assert torch.equal(bits, streams.random_bits(parts, lanes * 33_000_000))
    expected = ((streams.random_bits(streams.substream(keys[0], 3), lanes) >> 9) + 0.5) * 2.0**-23
    assert torch.equal(uniforms, expected)


def test_the_streams_compile_for_a_gpu():
    assert not compiled(drawn)[0].spilled
