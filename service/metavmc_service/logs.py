"""Log lines, as JSON or as text, without secrets or control characters."""

import json
import logging
import re
import sys
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

_SHORTEST_HIDDEN = 9
"""Hiding a password such as `postgres` wherever the word appears would only give it away."""
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class LineFormatter(logging.Formatter):
    """In JSON, a record's `extra` values, such as `job_id`, are fields of their own."""

    def __init__(self, as_json: bool, secrets: Iterable[str], token_prefix: str) -> None:
        super().__init__(None if as_json else "%(asctime)s %(levelname)s [%(process)d] %(message)s")
        self._as_json = as_json
        # Our own messages hold no secret. This is for what libraries and tracebacks say.
        known = [re.escape(secret) for secret in secrets if len(secret) >= _SHORTEST_HIDDEN]
        self._secret = re.compile("|".join([r"(?<=://)[^\s/]+(?=@)", rf"{token_prefix}\w+", *known]))

    def format(self, record: logging.LogRecord) -> str:
        text = self._secret.sub("***", super().format(record))
        if not self._as_json:
            # Messages and tracebacks quote users' text, which must not pass for a record of its own.
            return "\n  | ".join(map(_printable, text.split("\n")))
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": text,
        }
        extra = {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        return json.dumps(extra | line, default=str)


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def log_uncaught_errors() -> None:
    """Python would print them to standard error as they are, past the formatter."""

    def report(*error: Any) -> None:
        if not issubclass(error[0], SystemExit):
            logging.getLogger().error("An error was not caught", exc_info=error)

    def report_hooked(hooked: Any) -> None:
        report(hooked.exc_type, hooked.exc_value, hooked.exc_traceback)

    sys.excepthook = report
    threading.excepthook = sys.unraisablehook = report_hooked
