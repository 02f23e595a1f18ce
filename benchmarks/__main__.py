"""The table of times: `python -m benchmarks`. With names, longer studies such as `gset` instead."""

import argparse
import pkgutil
import re
import subprocess
import sys
import time
from pathlib import Path

STUDIES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not (module.ispkg or module.name.startswith("_"))
]


def run_table(options):
    import metavmc.engine  # noqa: F401  It must set up OpenMP before torch is imported.

    from benchmarks.table import page, rows, runner  # isort: skip

    cases = [case for case in rows.CASES if re.search(options.rows, case.name, re.IGNORECASE)]
    if options.list or not cases:
        print("\n".join(case.name for case in cases or rows.CASES))
        return None if cases else f"no case matches {options.rows!r}"
    began, lines = time.perf_counter(), []
    print(page.HEADER, end="", flush=True)
    for line in page.lines(runner.measure_all(cases, options.timeout)):
        print(line, end="", flush=True)
        lines.append(line)
        if options.write:
            page.write(lines, rows.CASES)
    print(f"\n{len(lines)} rows in {time.perf_counter() - began:.0f} s")
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument("--rows", default="", metavar="PATTERN", help="only the cases whose names match")
    parser.add_argument("--list", action="store_true", help="name the cases, and measure nothing")
    parser.add_argument("--write", action="store_true", help="put the rows into docs/benchmarks.md")
    parser.add_argument("--timeout", type=float, default=90, metavar="S", help="for one row")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no study is called {min(unknown)}; choose from {', '.join(STUDIES)}")
    for name in options.studies:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
    return None if options.studies else run_table(options)


if __name__ == "__main__":
    sys.exit(main())
