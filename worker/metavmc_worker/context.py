"""The engine's context inside the compute process. It reaches the database only through the worker."""

import json
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import safetensors.numpy
from pydantic import JsonValue

from metavmc.engine.runtime.context import Outcome, Yielded
from metavmc.spec.jobs import JobSpec
from metavmc.spec.problems import Problem, unpack_problem
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import Result
from metavmc.spec.starts import Initialization, Weights
from metavmc_service.output_names import BEST, CHECKPOINT, PART_BATCH
from metavmc_worker.outcomes import unpack_outcome
from metavmc_worker.wire import Message, Wire, WireClosedError

NEWS_SECONDS = 0.2
CHECKPOINT_BYTES_PER_SECOND = 5e6
"""Large checkpoints come less often, so that writing them stays a small part of the job."""

Interruption = Literal["cancel", "yield"]


class Link:
    """Listens to the worker while the main thread computes."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.interruption: Interruption | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while True:
            try:
                message = self.wire.receive()
            except WireClosedError:
                os._exit(0)
            if message.verb in ("run", "interrupt"):
                self.interruption = message.fields["reason"]
            if message.verb != "interrupt":
                self.inbox.put(message)
            del message


class WorkerContext:
    """Gathers the job's news, and sends it a few times a second, with each checkpoint and at the end."""

    def __init__(self, link: Link, device: str, order: Message) -> None:
        self.device = device
        self._link = link
        self._job_id: str = order.fields["job_id"]
        self._checkpoint = order.blobs.get(CHECKPOINT)
        self._checkpoint_seconds: float = order.fields["checkpoint_seconds"]
        self._next_checkpoint: float = time.monotonic() + self._checkpoint_seconds
        self._choices: dict[str, JsonValue] = json.loads(order.fields["choices"])
        self._news: dict[str, Any] = {}
        self._has_parts = False
        self._gathering, self._sending, self._asking = threading.Lock(), threading.RLock(), threading.Lock()
        self._ended = threading.Event()
        self._reporter = threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> Self:
        self._reporter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._reporter.join()

    def report(self, progress: Progress, metrics: Sequence[Metric] = ()) -> None:
        with self._gathering:
            self._news["progress"] = progress
            self._news.setdefault("metrics", []).extend(metrics)

    def publish(self, result: Result) -> None:
        with self._gathering:
            self._news["best"] = result.model_copy(update={"job_id": self._job_id})

    def interruption(self) -> Interruption | None:
        return self._link.interruption

    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._next_checkpoint

    def save_checkpoint(self, checkpoint: bytes) -> None:
        self._checkpoint = checkpoint
        self.send_news(Message("news", blobs={CHECKPOINT: checkpoint}))
        pause = max(self._checkpoint_seconds, len(checkpoint) / CHECKPOINT_BYTES_PER_SECOND)
        self._next_checkpoint = time.monotonic() + pause

    def load_checkpoint(self) -> bytes | None:
        return self._checkpoint

    def pinned(self, name: str, choose: Callable[[], JsonValue]) -> JsonValue:
        if name not in self._choices:
            choice = json.loads(json.dumps(choose(), allow_nan=False))  # As a resumed job will read it.
            with self._gathering:
                self._choices[name] = choice
                self._news["choices"] = dict(self._choices)
        return self._choices[name]

    def load_problem(self, problem_id: str) -> Problem:
        return unpack_problem(self._ask("load_problem", id=problem_id).blobs["problem"])

    def list_initializations(self) -> list[Initialization]:
        return [
            Initialization.model_validate(item) for item in self._ask("list_initializations").fields["items"]
        ]

    def load_initialization(self, ref: str) -> tuple[Initialization, Weights]:
        reply = self._ask("load_initialization", ref=ref)
        return Initialization.model_validate(reply.fields), safetensors.numpy.load(reply.blobs["weights"])

    def load_artifact(self, job_id: str, name: str) -> bytes:
        return self._ask("load_artifact", job_id=job_id, name=name).blobs["artifact"]

    def workers(self, *, free: bool) -> int:
        return int(self._ask("workers", free=free).fields["count"])

    def run_children(self, name: str, specs: Sequence[JobSpec]) -> list[Outcome]:
        self._flush()  # The choices that shaped the children are stored before they are.
        if any(getattr(spec, "part", None) for spec in specs):
            name, self._has_parts = PART_BATCH + name, True
        asked = {"batch": name, "specs": [spec.model_dump_json() for spec in specs]}
        cancelled = self.interruption() == "cancel"
        while (reply := self._ask("run_children", cancelled=cancelled, **asked)).verb == "stopping":
            time.sleep(0.02)
        if reply.verb == "waiting":
            raise Yielded
        return [unpack_outcome(self._ask("load_outcome", id=id).blobs) for id in reply.fields["ids"]]

    def load_part_checkpoint(self, name: str) -> bytes | None:
        return self._ask("load_part_checkpoint", batch=PART_BATCH + name).blobs.get(CHECKPOINT)

    def send_news(self, message: Message) -> None:
        """Send the message together with the news so far; the worker stores both in one transaction."""
        with self._sending:
            with self._gathering:
                news, self._news = self._news, {}
            fields, blobs = {**message.fields, "has_parts": self._has_parts}, dict(message.blobs)
            if "progress" in news:
                fields["progress"] = news["progress"].model_dump_json()
            if "choices" in news:
                fields["choices"] = json.dumps(news["choices"])
            if "best" in news and message.verb not in ("succeeded", "cancelled"):
                blobs[BEST] = news["best"].model_dump_json().encode()
            fields["points"] = [(metric.step, metric.model_dump_json()) for metric in news.get("metrics", ())]
            self._link.wire.send(Message(message.verb, fields, blobs))

    def _keep_reporting(self) -> None:
        while not self._ended.wait(NEWS_SECONDS):
            self._flush()

    def _flush(self) -> None:
        with self._sending:
            if self._news:
                self.send_news(Message("news"))

    def _ask(self, question: str, **arguments: object) -> Message:
        with self._asking:
            self._link.wire.send(Message("ask", {"question": question, "arguments": arguments}))
            reply = self._link.inbox.get()
        reply.raise_failure()
        return reply
