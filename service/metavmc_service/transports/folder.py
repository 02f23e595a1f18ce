"""The broker of the embedded service: one file for each message."""

import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads


class _Channel(filesystem.Channel):
    """Kombu's channel lets readers see files that are still empty: messages, and its table of bindings."""

    supports_fanout = False
    get_table = virtual.Channel.get_table  # type: ignore[assignment]

    def _put(self, queue: str, payload: object, **_: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out, f"{uuid.uuid4()}.draft")
        try:
            draft.write_text(dumps(payload))
            draft.rename(draft.with_suffix(f".{queue}.msg"))
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._messages(queue):
            # Another reader may come first, and a power cut may have left the file empty.
            with suppress(FileNotFoundError, ValueError):
                text = path.read_text()
                path.unlink()
                return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _messages(self, queue: str) -> list[Path]:
        folder = Path(self.data_folder_in)
        try:
            return [path for path in folder.iterdir() if path.name.endswith(f".{queue}.msg")]
        except FileNotFoundError:  # Someone has tidied up.
            with suppress(OSError):
                folder.mkdir()
            return []


class Transport(filesystem.Transport):
    Channel = _Channel
