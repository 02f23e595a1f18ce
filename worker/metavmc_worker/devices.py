"""The device that a worker takes for itself."""

import fcntl
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc_service.gpus import Gpu, find_gpus


@dataclass(frozen=True)
class Device:
    id: str
    """`cpu` or `cuda:K`."""
    name: str
    why_no_gpu: str = ""
    """For a worker that got the CPU, though its machine seems to have a GPU."""


def take_device(wanted: str, data: Path) -> Device:
    """`auto` and `cuda` take the first GPU that no worker of this data folder has; `auto` else the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", wanted):
        raise InvalidInputError(f"the device must be auto, cpu or cuda:K, not {wanted!r}")
    gpus, cause = ([], "") if wanted == "cpu" else find_gpus()
    candidates = [
        (index, gpu) for index, gpu in enumerate(gpus) if wanted in ("auto", "cuda", f"cuda:{index}")
    ]
    free = next(((index, gpu) for index, gpu in candidates if _reserve(gpu, data)), None)
    if free is None and wanted in ("auto", "cpu"):
        return Device("cpu", _processor(), "other workers have them all" if gpus else cause)
    if not candidates:
        cause = cause or f"torch sees {len(gpus)} GPUs"
        raise InvalidInputError(f"the device {wanted} is not available here: {cause}")
    index, gpu = free or candidates[0]
    return Device(f"cuda:{index}", gpu.name)


def _reserve(gpu: Gpu, data: Path) -> bool:
    """The lock lasts as long as this process."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(data / f"gpu-{gpu.uuid}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    except OSError as error:
        raise MetaVMCError(f"cannot use the data folder {data}: {error.strerror}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return False
    return True


def _processor() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.machine()
