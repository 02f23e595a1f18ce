"""Celery, as a doorbell. A message names no job: it tells a worker to look at the queue in the database."""

import logging
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.exceptions import ChannelError

from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc_service.settings import Settings

WAKE_TASK = "metavmc.wake"
TIMEOUT_SECONDS = 3
MOST_PENDING = 64
MOST_UNREAD = 16
"""With this many messages unread, no worker is idle, and another would only have to be thrown away."""

_VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}

log = logging.getLogger(__name__)


def queue_for(device: str) -> str:
    return "metavmc-cuda" if device.startswith("cuda") else "metavmc"


def _verifying(url: str) -> str:
    """Kombu checks no certificate unless told to. It uses TLS for any URL that has an `ssl_` option."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    if not (url.startswith("rediss:") or any(name.startswith("ssl") for name in options)):
        return url
    options = _VERIFIED | options
    # Kombu would take a misspelt value for "none".
    options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    if options["ssl_cert_reqs"] not in ("required", "optional", "none") or "ssl" in options:
        raise InvalidInputError(
            "METAVMC_BROKER_URL: TLS takes rediss://, and ssl_cert_reqs must be required or none"
        )
    return f"{address}?{urlencode(options)}"


def celery_app(settings: Settings, data: Path) -> Celery:
    app = Celery("metavmc", set_as_current=False, fixups=[])
    options: dict[str, object]
    if settings.broker_url:
        url, transport = _verifying(settings.broker_url.get_secret_value()), "redis"
        options = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "max_retries": 0,
            "visibility_timeout": settings.broker_visibility_seconds,
            "unacked_restore_throttle": 1,
        }
    else:
        url, transport, folder = "filesystem://localhost", "folder", data / "broker"
        folder.mkdir(exist_ok=True)
        options = {"data_folder_in": str(folder), "data_folder_out": str(folder), "polling_interval": 0.01}
    app.conf.update(
        # Unlike broker_url, these two are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport=f"metavmc_service.transports.{transport}:Transport",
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
        worker_enable_remote_control=bool(settings.broker_url),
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
        self.failing = False
        """The last message could not be sent."""
        self._pending: Queue[str] = Queue(MOST_PENDING)
        threading.Thread(target=self._send_pending, name="broker", daemon=True).start()

    def wake(self, device: str) -> None:
        """A message that is dropped costs only time: an idle worker that sees a queued job sends another."""
        with suppress(Full):
            self._pending.put_nowait(queue_for(device))

    def reachable(self) -> bool:
        return self._connection_error() is None

    def check_certificate(self) -> None:
        """A broker that is down may come back, but one that cannot be trusted is a mistake in the setup."""
        error = self._connection_error() if self.app.connection_for_write().ssl else None
        while error and not isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError):
            error = error.__cause__ or error.__context__
        if error:
            cause = getattr(error, "verify_message", "a file in METAVMC_BROKER_URL is missing")
            raise MetaVMCError(
                f"the broker's certificate cannot be verified: {cause}. It must name the URL's host. "
                "For a private CA, add ?ssl_ca_certs=/path/to/ca.pem to METAVMC_BROKER_URL"
            )

    def _connection_error(self) -> BaseException | None:
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception as error:
            return error
        return None

    def _send_pending(self) -> None:
        while True:
            name = self._pending.get()
            try:
                with self.app.producer_or_acquire() as producer:
                    if _unread(producer.channel, name) < MOST_UNREAD:
                        self.app.send_task(WAKE_TASK, queue=name, ignore_result=True, producer=producer)
            except Exception as error:
                if not self.failing:
                    log.warning("The broker takes no messages (%s); jobs run without it", error)
                self.failing = True
            else:
                self.failing = False
