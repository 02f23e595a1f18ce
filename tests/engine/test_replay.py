"""The capture of CUDA graphs. Other tests replace it, in `stand_in_device.graphs`."""

import gc
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
import torch

from metavmc.engine.runtime import replay
from metavmc.engine.runtime.replay import Replayed

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("error", [None, torch.OutOfMemoryError])
def test_a_capture_neither_finds_nor_leaves_a_workspace_of_cublas(error, monkeypatch):
    events = []

    @contextmanager
    def capturing(graph, **settings):
        events.append("begin")
        try:
            yield
        finally:
            events.append("end")

    monkeypatch.setattr(replay, "_side_stream", mock.Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.Mock())
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: events.append("clear"), False)
    with suppress(torch.OutOfMemoryError):
        replay._capture(mock.Mock(side_effect=error), GPU)
    assert events == ["clear", "begin", "end", "clear"]
    assert gc.isenabled()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_a_graph_outlives_another():
    # For so long an inner axis, cuBLAS adds up parts in its workspace.
    rows = torch.ones(64, 2**16, device=GPU)
    kept, dropped = (Replayed(lambda: rows @ rows.T, GPU) for _ in range(2))
    for _ in range(4):
        kept(), dropped()
    del dropped
    torch.cuda.empty_cache()
    rows *= 2
    assert kept().eq(2**18).all()
