"""A torch device that is not the CPU, so that code meant for a GPU can be checked without one.

Its tensors compute on the CPU, but keep CUDA's rules: they do not mix with host tensors, and they have no
`.numpy()`. `waits` lists the operations at which the host would have waited for a GPU.

    with stand_in_device.jobs_on_device():
        result = metavmc.run(job | {"device": "cuda"})

`graphs()` imitates CUDA graphs there: a replay repeats the captured operations on the same tensors, with
every Python value frozen.
"""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from metavmc.engine.kernels.backends import NUMBA, Backend

if torch.cuda.is_available():
    pytest.skip("the stand-in would break autograd on the real GPU", allow_module_level=True)
_setup_privateuseone_for_python_backend("standin")

DEVICE = torch.device("standin", 0)
BACKEND = Backend("torch", DEVICE)
waits = []
_tapes = []

aten = torch.ops.aten
_COPIES = {aten.copy_, aten._to_copy, aten._copy_from, aten._copy_from_and_resize}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CHECKS_VALUES = {aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"on {DEVICE}: {self.held}"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, *args, **kwargs or {})


def _on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor)


def _unwrapped(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, DeviceTensor) else value


def _check(operation, args, kwargs):
    """Refuse what CUDA refuses, and note where it would make the host wait."""
    family, values = operation.overloadpacket, tree_leaves((args, kwargs))
    if family in _COPIES:
        waiting = any(map(_on_host, values)) or kwargs.get("device", DEVICE).type == "cpu"
    elif family in _INDEXING:
        if _on_host(args[0]) or any(_on_host(value) and value.ndim for value in args[2:]):
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")
        indices = [index for index in args[1] if index is not None]
        waiting = any(_on_host(index) or index.dtype == torch.bool for index in indices)
    else:
        written = operation._schema.is_mutable and _on_host(kwargs.get("out", args[0] if args else None))
        if written or any(_on_host(value) and value.ndim for value in values):
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")
        if any(isinstance(value, torch.Generator) for value in values):
            raise RuntimeError(f"{operation}: a CPU generator cannot draw on {DEVICE}")
        sized = kwargs.get("output_size") is not None
        waiting = family in _CHECKS_VALUES or (_READS_VALUES & set(operation.tags) and not sized)
    if waiting:
        waits.append(str(operation))


def _dispatch(operation, *args, **kwargs):
    _check(operation, args, kwargs)
    plain = partial(operation, *tree_map(_unwrapped, args), **tree_map(_unwrapped, kwargs))
    results = plain()
    if _tapes and not operation.is_view and torch.Tag.inplace_view not in operation.tags:
        _tapes[-1].append((plain, None if operation._schema.is_mutable else results))
    if (kwargs.get("device") or DEVICE).type == "cpu":
        return results
    given = {id(_unwrapped(value)): value for value in tree_leaves((args, kwargs))}

    def wrapped(result):
        if not isinstance(result, torch.Tensor):
            return result
        if not operation._schema.is_mutable or id(result) not in given:
            return DeviceTensor(result.detach())
        tensor = given[id(result)]
        if (tensor.shape, tensor.stride()) != (result.shape, result.stride()):  # As by `squeeze_`.
            tensor.data = DeviceTensor(result)
        return tensor

    return tree_map(wrapped, results)


# Operations with no tensor of the device among their arguments, such as `torch.zeros`, arrive here.
_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(_dispatch, "PrivateUse1")
_kernels = torch.library.Library("aten", "IMPL")
# These would be built from other operations, by code that cannot resize or fill our tensors.
for _operation in (
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default, aten.eye.m),
    *(aten.linspace.default, aten.logspace.default, aten.randperm.default, aten._to_copy.default),
):
    _kernels.impl(_operation, partial(_dispatch, _operation), "PrivateUse1")


def _launch(kernel, *args):
    plain = partial(kernel, *tree_map(_unwrapped, args))
    assert not any(map(_on_host, tree_leaves(args))), f"{kernel.__name__} was given a tensor of the host"
    results = plain()
    if _tapes:
        _tapes[-1].append((plain, results))
    return tree_map(lambda result: result if result is None else DeviceTensor(result), results)


class FusedBackend(Backend):
    """The wavefunctions' kernels as single launches that never wait, as Triton's are. numba does the work."""

    def _family(self, family):
        if family not in ("rbm", "pauli"):
            return super()._family(family)
        own = vars(getattr(NUMBA, family))
        fused = {
            name: partial(_launch, own[name]) for name in ("sweep", "energies", "measure") if name in own
        }
        return SimpleNamespace(**vars(super()._family(family)) | fused)


FUSED = FusedBackend("torch", DEVICE)


@contextmanager
def graphs():
    """Gives a list that gains the number of operations of each replay."""
    replays = []

    def capture(step, device):
        _tapes.append(tape := [])
        try:
            with no_waits():
                output = step()
        finally:
            _tapes.pop()
        pending = [True]  # A real capture runs nothing, so this one has done the first replay's work.

        def replay():
            replays.append(len(tape))
            for call, results in [] if pending and pending.pop() else tape:
                for old, new in zip(tree_leaves(results), tree_leaves(call()), strict=False):
                    if isinstance(old, torch.Tensor):
                        old.copy_(new)

        return replay, output

    rehearse = {"_rehearse": lambda step, device: step()}
    with mock.patch.multiple(
        "metavmc.engine.runtime.replay", _GRAPH_DEVICE=DEVICE.type, _capture=capture, **rehearse
    ):
        yield replays


@contextmanager
def jobs_on_device(backend=BACKEND):
    """Run every job on the stand-in, with the torch kernels, unless it asks for the CPU."""

    def select(requested, host="auto"):
        return NUMBA if requested == "cpu" else backend

    with mock.patch("metavmc.engine.resources.select_backend", select):
        yield


@contextmanager
def no_waits():
    before = len(waits)
    yield
    assert waits[before:] == []
