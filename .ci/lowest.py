"""Make an environment with the lowest versions that pyproject.toml allows: `python .ci/lowest.py FOLDER`.

torch is the exception. It takes gigabytes, so the environment links to that of the calling interpreter.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution, version
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
DEVELOPERS_EXTRAS = ("dev", "bench")
TEST_TOOLS = ("hypothesis", "igraph", "psutil", "pytest", "pytest-timeout", "pytest-xdist")


def lowest_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        lines for name, lines in project["optional-dependencies"].items() if name not in DEVELOPERS_EXTRAS
    ]
    for line in [line for lines in (project["dependencies"], *extras) for line in lines]:
        if Requirement(line).name not in (project["name"], "torch"):
            if ">=" not in line:
                sys.exit(f"{line} has no lower bound")
            yield line.replace(">=", "==", 1)


def main(folder):
    venv.create(folder, clear=True, symlinks=True)
    packages, torch = Path(sysconfig.get_path("purelib", "venv", {"base": folder})), distribution("torch")
    for top in {file.parts[0] for file in torch.files} - {".."}:
        (packages / top).symlink_to(torch.locate_file(top))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet"]
    tools = [f"{name}=={version(name)}" for name in ("torch", *TEST_TOOLS)]
    subprocess.run([*pip, "--no-compile", "--editable", ROOT, *lowest_pins(), *tools], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
