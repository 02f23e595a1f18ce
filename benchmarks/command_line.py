"""How long the command line takes: `--help`, and `solve` on a small file without and with a service.

Usage: python -m benchmarks.command_line
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from metavmc.paths import address_file

COMMAND = [sys.executable, "-P", "-m", "metavmc"]
RUNS = 5


def seconds(*arguments):
    """The median time, less that of the job if there is one. A first run fills the caches."""
    times = []
    for _ in range(1 + RUNS):
        began = time.perf_counter()
        printed = subprocess.run([*COMMAND, *arguments], capture_output=True, check=True).stdout
        elapsed = time.perf_counter() - began
        times.append(
            elapsed - (json.loads(printed)["timing"]["compute_seconds"] if "--json" in arguments else 0)
        )
    return median(times[1:])


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith("METAVMC_")]:
            del os.environ[name]
        os.environ["METAVMC_DATA"] = folder
        (file := Path(folder, "ring.txt")).write_text("5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n")
        print(f"metavmc --help                     {seconds('--help'):.2f} s")
        print(f"solve with no service              {seconds('solve', file):.2f} s")
        with subprocess.Popen([*COMMAND, "serve", "--port", "0"], stderr=subprocess.DEVNULL) as service:
            try:
                while service.poll() is None and not address_file(Path(folder)).exists():
                    time.sleep(0.05)
                print(f"solve with one, beyond the job     {seconds('solve', file, '--json'):.2f} s")
            finally:
                service.terminate()


if __name__ == "__main__":
    main()
