"""The package as users install it, outside the checkout.

Each environment gets links to the dependencies that its extra declares, and to nothing else. That takes
no time and no network, and a dependency that is used but not declared fails here.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCES = ("src", "service", "worker", "migrations")
RING = "5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n"


def dependencies(*extras):
    """The installed distributions that the package needs with these extras, by name."""
    found, seen = {}, set()
    waiting = [("metavmc", extra) for extra in ("", *extras)]
    while waiting:
        if (needed := waiting.pop()) in seen:
            continue
        seen.add(needed)
        name, extra = needed
        if name == "metavmc":
            lines = PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
        else:
            found[name] = distribution(name)
            lines = found[name].requires or []
        for requirement in map(Requirement, lines):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(requirement.name), e) for e in ("", *requirement.extras)]
    return found


def call(*command, cwd, check=True, **settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("METAVMC_", "PYTHON", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=inherited | settings, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done


def pip(*arguments, cwd):
    call(sys.executable, "-m", "pip", "--isolated", *arguments, "--no-index", "--no-deps", cwd=cwd)


class Install:
    def __init__(self, folder, target, *extras):
        self.folder, self.bin = folder, folder / "env" / "bin"
        venv.create(folder / "env", symlinks=True)
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "env"}))
        for lent in dependencies(*extras).values():
            for top in {file.parts[0] for file in lent.files} - {"..", "__pycache__"}:
                if not (self.packages / top).exists():
                    (self.packages / top).symlink_to(lent.locate_file(top))
        pip("install", "--no-build-isolation", "--ignore-installed", "--prefix", "env", target, cwd=folder)
        # pip wrote the script for the interpreter that ran pip.
        script = self.bin / "metavmc"
        script.write_text(script.read_text().replace(sys.executable, str(self.bin / "python")))

    def run(self, program, *arguments, **options):
        folders = {"METAVMC_DATA": "data", "NUMBA_CACHE_DIR": str(self.folder.parent / "kernels")}
        return call(self.bin / program, *arguments, cwd=self.folder, **folders, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, so that what .gitignore hides is left out as in a clone."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Copy")):
        call("git", *command, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which tests that too."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def folder(tmp_path_factory):
    """The same path for each install, so that the second finds the kernels that the first has cached."""
    (path := tmp_path_factory.getbasetemp() / "install").mkdir()
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job_runs_outside_the_checkout(origin, wheel, repository, folder):
    target = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    install = Install(folder, target, "server")
    for source in SOURCES:
        for file in (repository / source).rglob("*.*"):
            assert (install.packages / file.relative_to(repository / source)).exists()

    (folder / "ring.txt").write_text(RING)
    training = ("--ensemble", "perturbed_graph", "--fixed", "--outer-steps", "2", "--name", "mine")
    install.run("metavmc", "train", "ring.txt", *training)
    assert "(5, " in install.run("metavmc", "initializations", "weights", "mine").stdout
    tuning = ("--initialization", "mine", "--steps", "15", "--no-refine", "--no-bound", "--json")
    (answer,) = json.loads(install.run("metavmc", "solve", "ring.txt", *tuning).stdout)["problems"]
    assert (answer["value"], answer["steps"], answer["start"]["initialization"]["name"]) == (4, 15, "mine")


def test_the_plain_install_is_a_whole_client_without_numerics(wheel, tmp_path, service):
    assert not {"torch", "numba", "fastapi"} & set(dependencies())
    install = Install(tmp_path, wheel)
    (tmp_path / "ring.txt").write_text(RING)

    solved = install.run("metavmc", "solve", "ring.txt", "--json", METAVMC_URL=service.url)
    assert json.loads(solved.stdout)["problems"][0]["value"] == 4
    script = "import metavmc; print(metavmc.Client().problems.upload('ring.txt').n)"
    assert install.run("python", "-c", script, METAVMC_URL=service.url).stdout == "5\n"

    for command in (["serve"], ["worker"], ["solve", "ring.txt"]):
        refused = install.run("metavmc", *command, check=False)
        (line,) = refused.stderr.splitlines()
        assert refused.returncode == 3
        assert 'pip install ".[server]"' in line


def test_the_client_loads_no_numerics_even_where_they_are_installed(tmp_path):
    script = "import sys, metavmc.cli.main, metavmc.cli.summaries; metavmc.Client(); print(*sys.modules)"
    loaded = call(sys.executable, "-c", script, cwd=tmp_path).stdout.split()
    assert not {"torch", "numba", "scipy", "networkx", "matplotlib", "fastapi"} & set(loaded)


def test_the_constraints_pin_every_dependency():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pins = {canonicalize_name(pin.name): str(pin.specifier) for pin in map(Requirement, lines)}
    assert all(pin.startswith("==") and "+" not in pin for pin in pins.values())
    # A CUDA build of torch pins its own libraries.
    needed = {name for name in dependencies("dev") if not name.startswith(("nvidia-", "cuda-", "triton"))}
    assert needed - set(pins) == set()


def test_the_kernels_tests_need_no_package_of_the_server():
    hidden = set(dependencies("server")) - set(dependencies("engine"))
    assert "psycopg" in hidden
    script = f"import sys, pytest; sys.modules |= dict.fromkeys({hidden}); sys.exit(pytest.console_main())"
    tests = ("tests/engine/kernels", "tests/engine/test_replay.py")
    assert (
        "test_rbm.py" in call(sys.executable, "-c", script, "--collect-only", "-q", *tests, cwd=ROOT).stdout
    )
