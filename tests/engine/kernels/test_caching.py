"""The kernel cache across upgrades, on a small package that is written for each test."""

import os
import subprocess
import sys
from importlib import import_module

import numba
import pytest

from metavmc.engine.kernels import caching

FAMILIES = "rbm", "pauli", "sr", "spin", "color", "replica", "autoregressive", "relaxation"

SOURCES = {
    "__init__.py": "",
    "base.py": "UNIT = 1\n",
    "constants/__init__.py": "from ..base import UNIT\nOFFSET = 10 * UNIT\n",
    "helpers.py": "from metavmc.engine.kernels.simd import inlined\n@inlined\ndef scaled(x): return 2 * x\n",
    "dotted.py": "SHIFT = 100\n",
    "annotations.py": "Number = int\n",
    "other.py": "from sample import helpers\n",
    "kernels.py": """
from typing import TYPE_CHECKING
import sample.dotted
from metavmc.engine.kernels.simd import kernel
from sample import helpers
from sample.constants import OFFSET
if TYPE_CHECKING:
    from sample.annotations import Number
@kernel
def compute(x): return helpers.scaled(x) + OFFSET + sample.dotted.SHIFT
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (file := tmp_path / "sample" / name).parent.mkdir(exist_ok=True)
        file.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "sample"


def run_afresh():
    """The kernel's value, as a new process would get it, and whether it came from the cache."""
    for function in (caching.source_digest, caching._read, caching._delete_outdated):
        function.cache_clear()
    try:
        compute = import_module("sample.kernels").compute
        return compute(1), bool(compute.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("helpers.py", "2 *", "3 *", (113, False)),
        ("base.py", "1", "2", (122, False)),
        ("constants/__init__.py", "10", "30", (132, False)),
        ("dotted.py", "100", "200", (212, False)),
        ("annotations.py", "int", "float", (112, True)),
        ("other.py", "helpers", "base", (112, True)),
    ],
)
def test_a_kernel_is_compiled_again_only_if_it_imports_the_changed_file(package, name, old, new, expected):
    assert run_afresh() == (112, False)
    (package / name).write_text(SOURCES[name].replace(old, new))
    assert run_afresh() == expected
    assert run_afresh() == (expected[0], True)
    assert sorted(file.suffix for file in package.glob("__pycache__/*")) == [".nbc", ".nbi"]


def test_kernels_run_where_no_cache_can_be_written(package):
    # A file in the place of each folder stops root too.
    (blocked := package / "__pycache__").touch()
    env = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    script = "from sample.kernels import compute; print(compute(1))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=package.parent, env=env, capture_output=True, text=True
    )
    assert done.stdout == "112\n", done.stderr
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.parametrize(
    ("changed", "affected"),
    [
        ("color.cpu", {"color"}),
        ("pauli.reference", {"pauli"}),
        ("rbm.cpu", {"rbm"}),
        ("rbm.cpu_inputs", {"rbm", "pauli", "sr"}),
        ("autoregressive.layers", {"autoregressive"}),
        ("spin.gpu", set()),
        ("spin.interface", set()),
        ("backends", set()),
    ],
)
def test_a_change_to_one_family_leaves_the_others_compiled(monkeypatch, changed, affected):
    def digests():
        return {
            name: caching.source_digest.__wrapped__(f"{caching.__package__}.{name}.cpu") for name in FAMILIES
        }

    def edited(module):
        digest, imported = read(module)
        return b"edited" if module == f"{caching.__package__}.{changed}" else digest, imported

    before, read = digests(), caching._read
    monkeypatch.setattr(caching, "_read", edited)
    assert {name for name, digest in digests().items() if digest != before[name]} == affected
