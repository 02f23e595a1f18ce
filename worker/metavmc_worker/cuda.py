"""What the worker needs to know from CUDA. Only its child processes run this."""

import ctypes
import json


def describe_gpus() -> list[tuple[str, str]]:
    """The UUID and the name of each."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:  # Without a driver, loading torch would only cost seconds.
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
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
    print(json.dumps(describe_gpus()))
