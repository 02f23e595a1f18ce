"""What the worker needs to know from CUDA. Only its child processes run this."""

import ctypes
import json
import sys
from pathlib import Path

_DRIVER_DEVICE = Path("/dev/nvidiactl")


def describe_gpus() -> list[tuple[str, str]]:
    """The UUID and the name of each. Raises RuntimeError if there seems to be one that cannot be used."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:  # Without a driver, loading torch would only cost seconds.
        if _DRIVER_DEVICE.exists():
            raise RuntimeError(f"the NVIDIA driver's library does not load: {error}") from None
        return []
    import torch

    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise RuntimeError(f"torch {torch.__version__} is not a CUDA build")
    torch.cuda.init()  # type: ignore[no-untyped-call]  # Unlike `is_available`, it raises the cause.
    count = torch.cuda.device_count()
    return [(str(gpu.uuid), gpu.name) for gpu in map(torch.cuda.get_device_properties, range(count))]


def is_usable(device: str) -> bool:
    """After some errors, CUDA fails every later call of the process, even if the job caught the first."""
    import torch

    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return False
    return True


if __name__ == "__main__":
    try:
        print(json.dumps(describe_gpus()))
    except RuntimeError as cause:
        print("[]")
        print(*str(cause).split(), file=sys.stderr)  # As one line, the last.
