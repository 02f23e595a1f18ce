"""Messages between a worker and its compute process: a JSON header, then raw bytes. Nothing is pickled."""

import json
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from typing import Any, Self

from metavmc import errors

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Message:
    verb: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    blobs: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def failure(cls, error: errors.MetaVMCError) -> Self:
        text = str(error).encode(errors="replace").decode()
        return cls("failed", {"type": type(error).__name__, "error": text, "status": error.status})

    def having(self, fields: Mapping[str, Any]) -> Self:
        return replace(self, fields={**self.fields, **fields})

    def raise_failure(self) -> None:
        if self.verb == "failed":
            raise getattr(errors, self.fields["type"], errors.MetaVMCError)(self.fields["error"])


class WireClosedError(Exception):
    """The process at the other end has gone."""


class Wire:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        sizes = {name: len(blob) for name, blob in message.blobs.items()}
        header = json.dumps([message.verb, message.fields, sizes]).encode()
        try:
            with self._sending:
                for part in (len(header).to_bytes(_LENGTH_BYTES) + header, *message.blobs.values()):
                    self._socket.sendall(part)
        except OSError:
            raise WireClosedError from None

    def ready(self, seconds: float | None) -> bool:
        return bool(wait([self._socket], seconds))

    def receive(self) -> Message:
        verb, fields, sizes = json.loads(self._read(int.from_bytes(self._read(_LENGTH_BYTES))))
        return Message(verb, fields, {name: self._read(size) for name, size in sizes.items()})

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytes:
        """Nearly always in one call, so that a large blob is copied once and needs the interpreter once."""
        data = b""
        with suppress(OSError):
            while len(data) < size and (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                data += more
        if len(data) < size:
            raise WireClosedError
        return data
