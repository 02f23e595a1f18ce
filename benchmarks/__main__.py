"""Run benchmarks by name, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import pkgutil
import subprocess
import sys
from pathlib import Path

NAMES = [
    module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"
]

if __name__ == "__main__":
    chosen = NAMES if sys.argv[1:] == ["all"] else sys.argv[1:] or ["vmc_step"]
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"no benchmark is called {min(unknown)}; choose from: all {' '.join(NAMES)}")
    for name in chosen:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
