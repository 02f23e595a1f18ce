"""Users' text, by every route on which it can reach a log."""

import json
import subprocess
import sys

import pytest
from tests.harness import SCRIPTED_ENGINE, Service, script, wait_until

TEXT = "é\x1b[2J\r\x9b\u202e\u2028\nforged"


def assert_escaped(log, log_format):
    lines = log.splitlines()
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    if log_format == "json":
        assert all(json.loads(line)["message"] for line in lines)
    else:
        assert r"é\x1b[2J\r\x9b\u202e\u2028" in log


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_what_a_job_warns_of_prints_and_raises_is_escaped(tmp_path, log_format):
    with Service(tmp_path, SCRIPTED_ENGINE | {"METAVMC_LOG_FORMAT": log_format}) as service:
        service.submit(script(f"quote {TEXT.encode().hex()}"))
        routes = ("a warning of", "compiled code prints", "a traceback of")
        wait_until(lambda: all(route in service.log for route in routes))
    assert_escaped(service.log, log_format)


def test_errors_that_nobody_catches_are_escaped():
    code = f"""
import threading
from metavmc_service.settings import Settings, configure_logging
configure_logging(Settings(log_format="text"))
def fail(*_):
    raise ValueError({TEXT!r})
(thread := threading.Thread(target=fail)).start()
thread.join()
type("Finalised", (), {{"__del__": fail}})()
fail()
"""
    log = subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()
    assert log.count("ValueError: é") == 3
    assert_escaped(log, "text")
