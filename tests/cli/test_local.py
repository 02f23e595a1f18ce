"""Commands as processes: the service that they find or start, and signals."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from tests.harness import Service, wait_until

from metavmc import Client
from metavmc.cli.local import standing_url
from metavmc.cli.main import run

ENDLESS = ("solve", "ring.txt", "--steps", "10000000", "--no-refine", "--no-bound")
ENDLESS_JOB = {
    "kind": "fine_tune",
    "problems": [{"ensemble": {"type": "sk"}}],
    "steps": 10**7,
    "bound": False,
}


def finish(process, code=0):
    out, err = process.communicate()
    assert process.returncode == code, err
    return out, err


def until_running(process):
    assert any("step" in line for line in process.stderr)


def temporary_service_runs():
    with suppress(Timeout), FileLock("data/temporary.lock", timeout=0):
        return False
    return True


def test_two_commands_at_once_ignore_a_stale_address_and_leave_nothing_running(spawn):
    Path("numpy.py").write_text("raise SystemExit('a file of the user was imported')")
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        Path("data").mkdir()
        Path("data/service.url").write_text(f"http://127.0.0.1:{stranger.getsockname()[1]}")
        for process in [spawn("solve", "ring.txt", "--json") for _ in range(2)]:
            assert json.loads(finish(process)[0])["problems"][0]["value"] == 4
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert len(json.loads(finish(spawn("jobs", "list", "--json"))[0])) == 2
    assert not temporary_service_runs()


def test_a_temporary_service_lasts_as_long_as_its_last_command(spawn):
    first = spawn(*ENDLESS)
    until_running(first)
    url = Path("data/temporary.url").read_text()
    with Client(url) as client:
        (job,) = client.jobs()
        second = spawn("jobs", "wait", job.id)
        until_running(second)
        first.kill()
        first.wait()
        assert client.job(job, wait=0.5).status == "running"
    second.kill()
    wait_until(lambda: not temporary_service_runs())
    assert not Path("data/temporary.url").exists()


def test_commands_use_a_running_serve(spawn):
    with Service("data", workers=0) as serve:
        job, remarks = finish(spawn("solve", "ring.txt", "--no-wait"))
        assert serve.job(job.strip())["status"] == "queued"
    assert remarks == ""
    assert not Path("data/temporary.log").exists()


def test_of_several_services_on_one_folder_a_live_one_is_found():
    address = Path("data/service.url")
    with ExitStack() as stack:
        first, second, third, fourth = (stack.enter_context(Service("data", workers=0)) for _ in range(4))
        first.kill()
        assert standing_url() == address.read_text() == fourth.url
        fourth.stop()
        assert standing_url() == address.read_text() == third.url
        third.kill()
        assert standing_url() == second.url
        wait_until(lambda: address.read_text() == second.url)
        second.kill()
        assert standing_url() is None


def test_a_service_that_cannot_start_says_why(spawn, monkeypatch):
    monkeypatch.setenv("METAVMC_MAX_BODY_MB", "plenty")
    (line,) = finish(spawn("jobs", "list"), code=3)[1].splitlines()
    assert "METAVMC_MAX_BODY_MB" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_job_and_keeps_its_answer(cli, spawn, stop):
    process = spawn(*ENDLESS, "--json", "--output", "cut.csv")
    until_running(process)
    process.send_signal(stop)
    out, err = finish(process, code=130)
    assert json.loads(out)["stop_reason"] == "cancelled"
    assert len(Path("cut.csv").read_text().splitlines()) == 6
    *_, command, job = err.split()
    assert command == "resume"
    assert json.loads(cli("jobs", "show", job, "--json").out)["status"] == "cancelled"


def test_an_interrupt_leaves_a_watched_job_alone(cli, spawn):
    job = cli(*ENDLESS, "--no-wait").out.strip()
    try:
        process = spawn("jobs", "wait", job)
        until_running(process)
        process.send_signal(signal.SIGINT)
        assert "was not cancelled" in finish(process, code=130)[1]
        assert json.loads(cli("jobs", "show", job, "--json").out)["status"] == "running"
    finally:
        cli("jobs", "delete", job)


def test_a_terminal_shows_a_bar_and_ctrl_c_cancels_every_job(cli):
    Path("job.json").write_text(json.dumps(ENDLESS_JOB))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "metavmc", "submit", "job.json", "job.json"]
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LANG": "C.UTF-8"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=settings) as process:
        os.close(theirs)
        shown = b""
        while not re.search("━.*%.*step".encode(), shown):
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # Linux's way to say that the terminal has closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 130
    jobs = json.loads(cli("jobs", "list", "--limit", "2", "--json").out)
    assert all(f"Job {job['id']} was cancelled" in shown.decode() for job in jobs)


def test_listing_workers_starts_no_service(capsys):
    assert run(["workers"]) == 0
    assert "metavmc serve" in capsys.readouterr().err
    assert not Path("data/temporary.log").exists()


def test_jobs_show_who_submitted_them(monkeypatch, capsys):
    assert run(["tokens", "create", "night-shift"]) == 0
    token = capsys.readouterr().out.strip()
    with Service("data", workers=0):
        assert run(["jobs", "list"]) == 3
        monkeypatch.setenv("METAVMC_TOKEN", token)
        assert run(["solve", "ring.txt", "--no-wait"]) == 0
        for command in (["jobs", "show", capsys.readouterr().out.strip()], ["jobs", "list"]):
            assert run(command) == 0
            assert "night-shift" in capsys.readouterr().out
