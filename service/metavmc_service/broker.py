"""Celery, as a doorbell. A message names no job: it tells a worker to look at the queue in the database."""

import logging
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Any

from celery import Celery
from kombu.exceptions import ChannelError
from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads

from metavmc_service.settings import Settings

WAKE_TASK = "metavmc.wake"
TIMEOUT_SECONDS = 3
MOST_PENDING = 64
MOST_UNREAD = 16
"""With this many messages unread, no worker is idle, and another would only have to be thrown away."""

log = logging.getLogger(__name__)


def queue_for(device: str) -> str:
    return "metavmc-cuda" if device.startswith("cuda") else "metavmc"


class _FolderChannel(filesystem.Channel):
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


class FolderTransport(filesystem.Transport):
    Channel = _FolderChannel


@cache
def _survive_lost_acks() -> None:
    """Kombu counts a message whose ack met an outage as still in hand, and so would never take another."""
    from kombu.transport import redis

    class QoS(redis.QoS):
        def ack(self, delivery_tag: Any) -> None:
            try:
                super().ack(delivery_tag)
            except Exception:
                virtual.QoS.ack(self, delivery_tag)
                raise

    redis.Channel.QoS = QoS


def celery_app(settings: Settings, data: Path) -> Celery:
    app = Celery("metavmc", set_as_current=False, fixups=[])
    options: dict[str, object]
    if settings.broker_url:
        _survive_lost_acks()
        url = settings.broker_url.get_secret_value()
        options = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "max_retries": 0,
            "visibility_timeout": settings.broker_visibility_seconds,
            "unacked_restore_throttle": 1,
        }
    else:
        url, folder = "filesystem://localhost", data / "broker"
        folder.mkdir(exist_ok=True)
        app.conf.broker_transport = f"{__name__}:FolderTransport"
        options = {"data_folder_in": str(folder), "data_folder_out": str(folder), "polling_interval": 0.01}
    app.conf.update(
        # Unlike broker_url, these two are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        accept_content=["json"],
        task_serializer="json",
        task_default_queue=queue_for("cpu"),
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def _unread(channel: Any, queue: str) -> int:
    try:
        return int(channel.queue_declare(queue, passive=True).message_count)
    except ChannelError:  # Redis keeps no empty queue.
        return 0


class Broker:
    """Sends from a thread of its own, so that a broker that is down holds up no request."""

    def __init__(self, settings: Settings, data: Path) -> None:
        self.app = celery_app(settings, data)
        self._pending: Queue[str] = Queue(MOST_PENDING)
        threading.Thread(target=self._send_pending, name="broker", daemon=True).start()

    def wake(self, device: str) -> None:
        """A message that is dropped costs only time: idle workers also look at the queue by themselves."""
        with suppress(Full):
            self._pending.put_nowait(queue_for(device))

    def reachable(self) -> bool:
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception:
            return False
        return True

    def _send_pending(self) -> None:
        while True:
            name = self._pending.get()
            try:
                with self.app.producer_or_acquire() as producer:
                    if _unread(producer.channel, name) < MOST_UNREAD:
                        self.app.send_task(WAKE_TASK, queue=name, ignore_result=True, producer=producer)
            except Exception as error:
                log.warning("The broker took no message (%s); the job stays queued", type(error).__name__)
