"""Answers on the public instances, beside the best known values. No setting is chosen per file.

python -m benchmarks.gset [--seconds 10] [--files G14 G81]    the Gset under a time limit
python -m benchmarks.gset --proven [--seeds 20]                proven optima, with default settings

METAVMC_INSTANCES names the folder of instances, which lists them in `index.csv`.
"""

import argparse
import csv
import os
import statistics
from pathlib import Path

import metavmc
from metavmc.engine.door import warm_up
from metavmc.formats.files import read_file


def _folder():
    if not (folder := os.environ.get("METAVMC_INSTANCES")):
        raise SystemExit("METAVMC_INSTANCES does not name the folder of benchmark instances")
    return Path(folder)


def listed_instances():
    with (_folder() / "index.csv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def read_instance(name):
    row, (file, _, number) = listed_instances()[name], name.partition("#")
    sense = row["sense"] if row["problem"] == "qubo" else None
    index = int(number) if number else None
    return read_file(_folder() / file, format=row["format"], sense=sense, index=index)


def _solve(problem, seed, **settings):
    return metavmc.run({"kind": "fine_tune", "problems": [problem], "seed": seed, **settings})


def gset(names, seconds):
    print("| File | Best known | Found | Short by | Bound | Seconds |\n|---|---|---|---|---|---|")
    shortfalls = []
    for name, row in listed_instances().items():
        if name.startswith("gset/") and (not names or Path(name).name in names):
            result, known = _solve(read_instance(name), 0, time_limit=seconds), float(row["reference_value"])
            answer = result.problems[0]
            shortfalls.append(1 - answer.value / known)
            cells = f"{known:.0f} | {answer.value:.0f} | {shortfalls[-1]:.3%} | {answer.bound:.0f}"
            print(f"| {Path(name).name} | {cells} | {result.timing.compute_seconds:.2f} |", flush=True)
    print(f"\nMean shortfall: {statistics.fmean(shortfalls):.4%}")


def proven(seeds):
    runs, misses, seconds = 0, 0, []
    for name, row in listed_instances().items():
        if row["proven"] != "yes" or row["problem"] == "colouring" or int(row["n"]) > 400:
            continue
        try:
            problem, optimum = read_instance(name), float(row["reference_value"])
        except metavmc.MetaVMCError as refusal:
            print(f"{name} is refused: {refusal}")
            continue
        for seed in range(seeds):
            result = _solve(problem, seed)
            seconds.append(result.timing.compute_seconds)
            runs += 1
            if abs(result.problems[0].value - optimum) > 1e-3:
                misses += 1
                print(f"{name}, seed {seed}: {result.problems[0].value}, but the optimum is {optimum}")
    median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{runs - misses} of {runs} runs were optimal; median {median:.0f} ms, longest {longest:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--files", nargs="+")
    parser.add_argument("--proven", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    warm_up("cpu")
    if options.proven:
        proven(options.seeds)
    else:
        gset(options.files, options.seconds)


if __name__ == "__main__":
    main()
