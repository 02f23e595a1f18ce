"""Messages between a worker and its compute process: a JSON header, then raw bytes. Nothing is pickled."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any, Self

from metavmc import errors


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
    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        header = json.dumps([message.verb, message.fields, list(message.blobs)]).encode()
        try:
            with self._sending:
                for part in (header, *message.blobs.values()):
                    self._connection.send_bytes(part)
        except OSError:
            raise WireClosedError from None

    def ready(self, seconds: float | None) -> bool:
        return self._connection.poll(seconds)

    def receive(self) -> Message:
        try:
            verb, fields, names = json.loads(self._connection.recv_bytes())
            return Message(verb, fields, {name: self._connection.recv_bytes() for name in names})
        except (EOFError, OSError):
            raise WireClosedError from None

    def close(self) -> None:
        self._connection.close()
