"""Random numbers whose state is on the device, so that a replayed step draws new ones each time."""

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend

_INCREMENT = -0x61C8864680B583EB
"""The golden ratio in 64 bits. The kernels hash each key of the sequence."""


class DeviceStream:
    def __init__(self, backend: Backend, key: int) -> None:
        self.key = torch.full((), key, dtype=torch.int64, device=backend.device)
        self._kernels = backend.autoregressive

    def next_key(self) -> Tensor:
        """A new key, which is overwritten when the stream is next used."""
        return self.key.add_(_INCREMENT)

    def uniforms(self, count: int) -> Tensor:
        """Float64, strictly between 0 and 1."""
        return self._kernels.uniforms(self.next_key(), count)

    def integers(self, limit: int, count: int) -> Tensor:
        return self.uniforms(count).mul_(limit).long()
