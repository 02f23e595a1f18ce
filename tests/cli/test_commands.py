"""Each command, against a real service."""

import csv
import io
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tests.harness import wait_until

QUBO = "p qubo 0 3 3 3\n0 0 -3\n1 1 2\n2 2 -1\n0 1 4\n1 2 -2\n0 2 3\n"
STEPS = ("--steps", "5", "--no-refine", "--no-bound")


def answers(printed):
    return json.loads(printed.out)["problems"]


def test_help_loads_neither_the_client_nor_numpy():
    script = "import sys; from metavmc.cli.main import run; run(['--help']); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "initializations" in printed
    assert not {"httpx", "numpy", "pydantic"} & set(printed.split())


def test_solve_prints_a_summary(cli):
    out = cli("solve", "ring.txt", "--seed", "7").out
    assert re.search(r"^value +4$", out, re.MULTILINE)
    assert all(words in out for words in ("ring.txt", "rudy", "proven optimal", "seed 7"))


def test_a_ground_state_shows_its_checks(cli):
    out = cli("solve", "--ensemble", "transverse_ising", "--shape", "4", "--seed", "1").out
    names = {re.split("  +", line)[0] for line in out.splitlines()}
    assert {"value", "converged", "exact", "V-score", "energy scale", "mean ZZ", "stopped by"} <= names


def test_solve_begins_from_earlier_answers_and_adds_to_a_start(cli):
    Path("mon.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    Path("tue.csv").write_text("source,target\nc,b\nb,a\n")
    learning = ("--initialization", "stream", "--update")
    first = json.loads(cli("solve", "mon.csv", *learning, "--json").out)
    assert re.search(
        r"^updated start +stream@2$", cli("solve", "mon.csv", *learning, "-o", "cut.csv").out, re.M
    )
    for source in ("cut.csv", first["job_id"], f"{first['job_id']}:0"):
        (answer,) = answers(cli("solve", "tue.csv", "--initial-solutions", source, "--json"))
        assert answer["stage_values"]["initial"] == 2
    held = cli("solve", "mon.csv", "tue.csv", "--fix", "a=1", "--fix", "b=1", "--target", "2,2")
    assert "The target was not reached in 1 of 2 problems." in held.out
    assert "LABEL=VALUE" in cli("solve", "mon.csv", "--fix", "a", code=2).err


def test_solve_takes_many_files_in_one_job(cli):
    Path("small.qubo").write_text(QUBO)
    assert [answer["value"] for answer in answers(cli("solve", "ring.txt", "small.qubo", "--json"))] == [
        4,
        -3,
    ]
    rows = [line.split() for line in cli("solve", "ring.txt", "small.qubo").out.splitlines()]
    assert rows[2][:6] == ["1", "small.qubo", "qubo", "min", "3", "-3"]


def test_a_table_gives_the_notes_on_its_files(cli):
    Path("loop.csv").write_text("1,2\n2,2\n2,3\n3,4\n")
    out = cli("solve", "ring.txt", "loop.csv", "--target", "4").out
    assert "loop.csv: Self loops" in out
    assert "reached the target" not in out
    assert "The target 4 was not reached in 1 of 2 problems." in out


@pytest.mark.parametrize(
    ("type", "target", "missed"),
    [("maxcut", 4, False), ("maxcut", 5, True), ("ising", -2, False), ("ising", -4, True)],
)
def test_a_missed_target_is_named(cli, type, target, missed):
    printed = cli("solve", "ring.txt", "--type", type, f"--target={target}", "--strict", code=4 * missed)
    assert ("not reached" in printed.out) == missed


def test_a_summary_says_what_happened(cli):
    out = cli("solve", "ring.txt", "--target", "5", "--initialization", "builtin").out
    assert re.search(r"^stopped by +a proof.*\ntarget +missed$", out, re.MULTILINE)
    assert "The start builtin@1 was not used" in out
    out = cli("solve", "--ensemble", "erdos_renyi", "--n", "60", "--count", "2", "--seed", "1").out
    assert re.search(r"stopped by\n.* agreement\n.* agreement\n", out)
    for command in (("solve",), ("sample", "--beta", "0.1", "--draws", "20")):
        out = cli(*command, "--ensemble", "curie_weiss", "--n", "4", "--count", "3").out
        assert "Problems 0 to 2 are identical" in out


def test_files_with_one_content_keep_their_own_names(cli):
    for name in ("mon.csv", "tue.csv"):
        Path(name).write_bytes("source,target\nJosé,Zoë\n".encode("cp1252"))
    both = answers(cli("solve", "mon.csv", "tue.csv", "--encoding", "cp1252", "--json"))
    assert [answer["source"]["filename"] for answer in both] == ["mon.csv", "tue.csv"]
    assert both[0]["labels"] == ["José", "Zoë"]


def test_each_command_says_how_its_files_were_read(cli):
    assert "Read as rudy. Max-Cut" in cli("sample", "ring.txt", "--beta", "0.1", "--draws", "20").err
    assert "All: Ising: minimise sum J" in cli("solve", "ring.txt", "ring.txt", "--type", "ising").out


def test_every_kept_solution_is_saved(cli):
    (answer,) = answers(cli("solve", "ring.txt", "--keep", "3", "--json", "-o", "kept.csv"))
    saved = np.loadtxt("kept.csv", int, delimiter=",", skiprows=1, usecols=(2, 3, 4))
    assert saved.T.tolist() == [kept["solution"] for kept in answer["solutions"]]


def test_reading_options_reach_the_reader(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(QUBO.encode())))
    assert answers(cli("solve", "-", "--format", "qbsolv", "--sense", "max", "--json"))[0]["value"] == 3
    Path("two.txt").write_text("2\n1 1\n1 1 5\n1 1\n1 1 7\n")
    assert (
        answers(cli("solve", "two.txt", "--format", "orlib-bqp", "--index", "2", "--json"))[0]["value"] == 7
    )
    assert answers(cli("solve", "ring.txt", "--type", "ising", "--json"))[0]["value"] == -3


def test_job_options_reach_the_job(cli):
    job = cli(
        "solve", "ring.txt", "--time-limit", "9", "--target", "4", "--keep", "3", "--no-wait"
    ).out.strip()
    spec = json.loads(cli("jobs", "show", job, "--json").out)["spec"]
    assert (spec["time_limit"], spec["target"], spec["keep"]) == (9, 4, 3)


def test_outputs(cli):
    (answer,) = answers(
        cli("solve", "ring.txt", "--json", "--output", "cut.CSV", "--plot", "curve.png", *STEPS)
    )
    rows = list(csv.DictReader(Path("cut.CSV").read_text().splitlines()))
    assert [(int(row["variable"]), int(row["value"])) for row in rows] == list(
        enumerate(answer["solution"], 1)
    )
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")
    cli("solve", "ring.txt", "--output", "run-0.5")
    assert {file.name for file in Path("run-0.5").iterdir()} >= {"result.json", "solutions.csv"}
    assert json.loads(Path("run-0.5/result.json").read_text())["problems"][0]["value"] == 4


@pytest.mark.parametrize("output", ["solutions.csv", "."])
def test_an_output_never_replaces_an_input(cli, output):
    Path("solutions.csv").write_text(edges := "source,target\na,b\n")
    assert "is an input" in cli("solve", "solutions.csv", "--output", output, code=2).err
    assert Path("solutions.csv").read_text() == edges


def test_users_text_stays_text(cli):
    name = "[bold]a:smile:\x1b[2J.json"
    Path(name).write_text(
        json.dumps({"type": "maxcut", "n": 2, "edges": [[0, 1]], "labels": ["[/red]", "a\nb"]})
    )
    out = cli("solve", name).out
    assert all(text in out for text in (r"[bold]a:smile:\x1b[2J.json", "[/red]=", r"a\nb="))
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("solve", "name problem files"),
        ("solve ring.txt --count 3", "--ensemble"),
        ("solve ring.txt --n 3", "--n describes a family"),
        ("solve --ensemble sk --sense max", "--sense says how to read a file"),
        ("solve --ensemble sk --shape 3x3", "shape"),
        ("solve --ensemble edwards_anderson --n 64", "takes --shape"),
        ("solve --ensemble sk --n 20 --n 40", "--n is given 2 times"),
        ("sample ring.txt --beta 0.5 1 2", "commas"),
        ("sample ring.txt --beta 0.1:2:10", "as in --beta 0.5,1"),
        ("solve ring.txt --plot cut.gif", ".svg"),
        ("train --ensemble sk -o start.csv", ".safetensors"),
        ("study --ensemble sk --beta 1 --sampler gibbs", "parallel_tempering"),
        ("study --ensemble sk --beta 1 --steps 3", "steps is for a study of starts"),
        ("study --ensemble sk --beta 1 --start random", "starts is for a study of starts"),
        ("study --ensemble sk --sampler local", "betas"),
        ("submit ring.txt ring.txt -o all", "must differ"),
        ("submit ring.txt broken.txt -o all.json", "folder"),
        ("example tsp", "maxcut"),
        ("solve ring.txt --time-limt 3", "--time-limit"),
        ("solve ring.txt --time-limit soon", "--time-limit"),
        ("solve ring.txt --time-limit nan", "time_limit"),
        ("solve ring.txt --format word", "rudy"),
        ("solve ring.txt --initialization nobody", "nobody"),
        ("solve missing.txt", "missing.txt: No such file"),
        ("solve .", "is a folder"),
        ("solve ring.txt broken.txt", "broken.txt"),
        ("solve ring.txt --output no/where.csv", "does not exist"),
        ("solve ring.txt --output cut.xlsx", ".csv"),
        ("solve ring.txt --output cut.csv --no-wait", "--no-wait"),
        ("train", "--ensemble"),
        ("train --ensemble lattice", "erdos_renyi"),
        ("train ring.txt --ensemble sk", "base"),
        ("submit ring.txt", "not valid JSON"),
        ("jobs show nothing", "nothing"),
        ("initializations import ring.txt", "safetensors"),
        ("worker --device tpu", "cuda:K"),
    ],
)
def test_a_mistake_is_one_line(cli, command, cause):
    Path("broken.txt").write_text("5 5\n1 2 1\n2 x\n")
    printed = cli(*command.split(), code=2)
    (line,) = printed.err.splitlines()
    assert cause in line
    assert printed.out == ""


def test_an_absent_service_has_its_own_exit_code(cli, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("METAVMC_URL", url := f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert url in cli("jobs", "wait", "any", code=3).err


def test_one_failed_problem_fails_the_command_but_spares_the_rest(cli):
    ring = json.loads(cli("problems", "add", "ring.txt", "--json").out)[0]["id"]
    no_gradient = {"type": "maxcut", "n": 2, "edges": []}
    network = {"initialization": "random", "steps": 20, "refine": False, "bound": False, "seed": 0}
    diverging = {"optimizer": {"type": "sgd", "learning_rate": 1e30}}
    spec = {"kind": "fine_tune", "problems": [{"id": ring}, no_gradient]} | network | diverging
    Path("job.json").write_text(json.dumps(spec))
    printed = cli("submit", "job.json", "--json", code=1)
    assert [bool(answer["error"]) for answer in answers(printed)] == [True, False]
    assert "1 of 2 problems failed" in printed.err


def test_jobs(cli):
    spec = {"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": 30}, "count": 2}], "steps": 5}
    Path("job.json").write_text(json.dumps(spec), encoding="utf-8-sig")
    job = cli("submit", "job.json", "--no-wait").out.strip()
    assert "Mean value of problems 0 to 1" in cli("jobs", "wait", job).out
    assert answers(cli("jobs", "result", job, "--json")) == answers(cli("jobs", "best", job, "--json"))
    assert cli("jobs", "list", "--limit", "1").out.splitlines()[1].split()[:3] == [
        job,
        "fine_tune",
        "succeeded",
    ]
    assert '"steps": 5' in cli("jobs", "show", job).out
    assert cli("jobs", "metrics", job).out.split()[:2] == ["step", "stage"]
    cli("jobs", "delete", job)
    cli("jobs", "show", job, code=2)


def test_a_job_is_cancelled_and_resumed(cli):
    job = cli("solve", "ring.txt", "--steps", "10000000", "--no-wait").out.strip()
    try:
        assert "is still" in cli("jobs", "wait", job, "--timeout", "0", code=1).err
        cli("jobs", "cancel", job)
        assert "was cancelled" in cli("jobs", "wait", job, code=1).err
        assert json.loads(cli("jobs", "resume", job, "--no-wait", "--json").out)["finished_at"] is None
    finally:
        cli("jobs", "delete", job)


def test_problems(cli):
    Path("pair.txt").write_text("2 1\n1 2 31\n")
    problem = cli("problems", "add", "pair.txt").out.splitlines()[1].split()[0]
    assert problem in cli("problems", "list").out
    assert "rudy" in cli("problems", "show", problem).out
    assert json.loads(cli("problems", "export", problem).out)["edges"] == [[0, 1, 31]]
    cli("problems", "delete", problem)
    cli("problems", "show", problem, code=2)


def test_initializations(cli):
    training = ("--ensemble", "perturbed_graph", "--sigma", "0.3", "--fixed", "--outer-steps", "2")
    assert "unseen problems" in cli("train", "ring.txt", "--name", "around", *training).out
    assert "n = 5" in cli("initializations", "list", "--name", "around").out
    assert '"sigma": 0.3' in cli("initializations", "show", "around@1").out

    cli("initializations", "weights", "around", "--output", "stored.npz")
    chosen = cli(
        "initializations", "match", "ring.txt", "--initialization", "around", "-o", "matched.npz"
    ).out
    assert "Chose around@1" in chosen
    with np.load("stored.npz") as stored, np.load("matched.npz") as matched:
        np.testing.assert_array_equal(stored["weight"], matched["weight"])

    cli("initializations", "export", "around")
    assert "exists" in cli("initializations", "export", "around", code=2).err
    assert "around@2" in cli("initializations", "import", "around@1.safetensors").out
    assert "around@2" in cli("initializations", "delete", "around").err
    assert json.loads(cli("initializations", "show", "around", "--json").out)["version"] == 1


def test_study(cli):
    starts = ("--start", "random", "--start", "builtin")
    out = cli(
        "study", "--ensemble", "erdos_renyi", "--n", "12", *starts, "--count", "4", "--steps", "5", "-o", "s"
    ).out
    assert "step 5" in out
    assert [sum(start in line for line in out.splitlines()) for start in ("random", "builtin")] == [1, 1]
    assert {file.name for file in Path("s").iterdir()} == {"result.json", "figure.png", "curves.csv"}


@pytest.mark.parametrize(("ensemble", "better"), [("erdos_renyi", "higher"), ("sk", "lower")])
def test_a_study_of_plain_values_says_which_way_is_better(cli, ensemble, better):
    small = ("--n", "8", "--start", "random", "--count", "2", "--steps", "1")
    out = cli("study", "--ensemble", ensemble, *small, "--reference", "none").out
    assert out.splitlines()[2].split()[-1] == better


def test_a_family_is_solved_and_averaged(cli):
    family = ("--ensemble", "ferromagnet", "--shape", "3x4", "--count", "12", "--priority", "3")
    out = cli("solve", *family).out
    assert "and 2 more" in out
    assert "Mean value of problems 0 to 11: -24 +- 0 (identical problems)" in out
    assert json.loads(cli("jobs", "list", "--limit", "1", "--json").out)[0]["spec"]["priority"] == 3


def test_a_trained_start_is_saved_for_another_service(cli):
    cli(
        "train", "--ensemble", "sk", "--n", "6", "--outer-steps", "1", "--name", "kept", "-o", "k.safetensors"
    )
    assert "kept@2" in cli("initializations", "import", "k.safetensors").out


def test_several_jobs_are_submitted_together_or_not_at_all(cli):
    for name in ("maxcut", "qubo"):
        Path(f"{name}.json").write_text(cli("example", name).out)
    lines = cli("submit", "maxcut.json", "qubo.json", "--json", "-o", "both").out.splitlines()
    assert [json.loads(line)["problems"][0]["value"] for line in lines] == [5.5, -4]
    assert Path("both/qubo/result.json").read_text() == lines[1]

    newest = cli("jobs", "list", "--limit", "1", "--json").out
    Path("wrong.json").write_text('{"kind": "fine_tune"}')
    assert "wrong.json: " in cli("submit", "maxcut.json", "wrong.json", code=2).err
    assert cli("jobs", "list", "--limit", "1", "--json").out == newest


def test_workers(cli):
    (worker,) = wait_until(lambda: json.loads(cli("workers", "--json").out))
    assert cli("workers").out.splitlines()[1].split()[:2] == [worker["host"], worker["device"]]


@pytest.mark.parametrize(
    ("words", "offer"),
    [
        ("so", "solve"),
        ("solve --ensemble edw", "edwards_anderson"),
        ("solve --initialization bui", "builtin"),
        ("example qua", "quantum"),
        ("jobs wait {start}", "{job}"),
    ],
)
def test_the_shell_completes_commands_names_and_ids(cli, monkeypatch, words, offer):
    job = cli("solve", "ring.txt", "--no-wait").out.strip()
    monkeypatch.setenv("_METAVMC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "metavmc " + words.format(start=job[:12]))
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert cli().out.split() == [offer.format(job=job)]
