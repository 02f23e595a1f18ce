"""Every block of the README and the guides, run as it is written.

`sh` and `python` blocks run in the order of their page, in one folder. `text` is what they print, and `json`
a request. `console` is for commands that install, test or serve, which the packaging tests and CI run.
"""

import json
import re
from pathlib import Path

import pytest
import safetensors.numpy
from tests.examples.manual import ROOT, blocks_of, scripts_of

from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC

GUIDES = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/guides/*.md"))
PAGES = ["README.md", *GUIDES, "docs/cli.md", "docs/python.md", "docs/sampling.md", "docs/starts.md"]
SET_UP = re.compile(
    r"(make (demo|check|test|serve)|pip install \S+|(\.venv/bin/)?metavmc serve|docker compose .*"
    r"|git clone .*|python3? -m venv \S+|(cd|source|\.) \S+)? *(#.*)?"
)


def reached_the_goal(page, printed, names):
    """What each page's prose claims of its results, beyond the assertions in its own code."""
    match Path(page).stem:
        case "related-graphs":
            assert re.search(r"^speedup .* \(faster\)$", printed, re.M)
            # The pages share a service, on which the README may have stored a `daily` already.
            version = int(re.search(r"^start +daily@(\d+)", printed, re.M)[1])
            assert names["trained"].search.label == f"daily@{version}"
            assert names["untrained"].sweeps > 10 * names["trained"].sweeps
            assert f"daily@{version + 1}" in printed
        case "qubo-file":
            assert re.findall(r"^value +(\S+)", printed, re.M) == [f"{names['answer'].value:.3f}"] * 2
        case "disorder-average":
            (mean,) = re.findall(r"problems 0 to 99: (\S+)", printed)
            assert float(mean) / 64 == pytest.approx(-1.31, abs=0.03)
            weak, middle, strong = map(float, re.findall(r"order (\S+) \+-", printed))
            assert weak > 0.7 > middle > 0.1 > strong
        case "boltzmann-samples":
            assert printed.index("Converged") < printed.index("NOT converged at beta 4")
            assert names["states"].shape == (3, 16, 1000, 64)
        case "cli":
            assert json.loads(Path("result.json").read_text())["problems"][0]["value"] == 4
            assert Path("results/solutions.csv").exists()
        case "python":
            assert Path("results/solutions.csv").exists()
        case "sampling":
            assert "Averages over 32 problems" in printed
            assert "True []" in printed
        case "README":
            for file in Path().glob("daily.safetensors"):
                assert safetensors.numpy.load_file(file)["weight"].shape == (50, 50)
            assert '"detail"' not in printed  # curl exits with 0 when the service refuses a request.


def first_words(text):
    """Of each line, without the numbers, which depend on the CPU."""
    return {word for line in text.splitlines() for word in re.findall(r"[A-Za-z]{3,}", line)[:1]}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_as_written(run, capsys, page):
    printed, names = "", {}
    for language, code in scripts_of(page):
        if language == "sh":
            printed += run("bash", "-euo", "pipefail", "-c", code)
        else:
            exec(compile(code, page, "exec"), names)
            printed += capsys.readouterr().out
    assert printed
    shown = "".join(code for language, code in blocks_of(page) if language == "text")
    assert first_words(shown) <= first_words(printed)
    reached_the_goal(page, printed, names)


@pytest.mark.parametrize("page", ["README.md", *GUIDES])
def test_no_block_escapes_the_tests(page):
    for language, code in blocks_of(page):
        assert language in ("sh", "python", "text", "json", "console"), code
        if language == "json":
            parse(JOB_SPEC, code.encode())
        if language == "console":
            assert all(SET_UP.fullmatch(line) for line in code.splitlines()), code
