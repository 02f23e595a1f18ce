"""The table's code still runs. No figure is judged here."""

import os
import time
from importlib import import_module

import pytest
from benchmarks.table import page, readers, rows, runner
from benchmarks.table.figures import Case, Figures
from benchmarks.table.jobs import Job

from metavmc.formats.files import FORMATS
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC

CASES = {case.name: case for case in rows.CASES}


@pytest.fixture(autouse=True)
def _one_call_each(monkeypatch, tmp_path):
    monkeypatch.setattr("benchmarks.table.figures._MOST_REPEATS", 1)
    monkeypatch.setattr("gc.collect", int)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.mark.parametrize("name", ["annealing", "bounds", "quantum", "sampling", "__main__"])
def test_the_studies_find_what_they_share_with_the_table(name):
    assert import_module(f"benchmarks.{name}").__doc__


def test_every_kind_of_job_is_declared_with_a_valid_request():
    jobs = [(case.measure.body, case.sizes[0]) for case in rows.CASES if isinstance(case.measure, Job)]
    kinds = {parse(JOB_SPEC, body(size)).kind for body, size in jobs}
    assert kinds == {"fine_tune", "meta_train", "match", "sample", "study"}
    assert len(CASES) == len(rows.CASES)


def test_every_format_has_a_row_that_reads_all_its_edges(monkeypatch):
    assert {name.partition(",")[0] for name in readers.FILES} == set(FORMATS)
    for name, (content, _) in readers.FILES.items():
        monkeypatch.setitem(readers.FILES, name, (content, {}))
        assert readers.reading(name, 200).work == 200


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("Meta-train: maml", 4),
        ("Solve: colouring of disks", 20),
        ("Bound: hubs", 101),
        ("Sample: a wavefunction", 6),
        ("Network step: made", 4),
        ("Kernel: SDP sweep", 30),
        ("Kernel: annealing sweep", 40),
    ],
)
def test_rows_without_an_optional_peer_run(name, size, monkeypatch):
    monkeypatch.setattr("benchmarks.table.limits._rates", lambda: (1e9, 1e9))
    assert CASES[name].measure(size).seconds > 0


def test_a_row_that_fails_dies_or_hangs_spares_the_next():
    cases = [Case("fails", time.sleep, (-1,)), Case("dies", os._exit), Case("fine", range)]
    outcomes = [figures for *_, figures in runner.measure_all(cases, timeout=100)]
    assert outcomes == ["failed with ValueError", "its process died", range(1)]
    ((*_, hung),) = runner.measure_all([Case("hangs", time.sleep, (100,))], timeout=0.1)
    assert hung == "stopped after 0.1 s"


def test_new_rows_replace_only_those_of_their_case(tmp_path):
    first, second = cases = [Case(name, None, (1, 10), "edges") for name in ("A", "B")]
    (path := tmp_path / "page.md").write_text(f"Above\n\n{page.HEADER}\n| Below |\n")
    small, large = Figures(0.002, 5, 1, {"near": 0.001, "far": 9}), Figures(1.5, 50, 10)
    page.write(page.lines([(first, 1, "failed"), (second, 1, small), (second, 10, large)]), cases, path)
    page.write(page.lines([(first, 10, large)]), cases, path)
    assert path.read_text() == (
        f"Above\n\n{page.HEADER}"
        "| A | 10 edges | 1.5 s | 50 |  | none |  |  |  |\n"
        "| B | 1 edge | 2.0 ms | 5 |  | near | 1.0 ms | **0.5** |  |\n"
        "| B | 10 edges | 1.5 s | 50 | **750x, of 10x** | none |  |  |  |\n"
        "\n| Below |\n"
    )
    assert page.PAGE.read_text().count(page.HEADER) == 1
