"""Time and tightness of the certified bound, beside cvxpy, and the time of exact enumeration.

python -m benchmarks.bounds [--parts exact solvers instances large]
"""

import argparse
import os
import resource
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.table.jobs import plain_scs

from metavmc.engine.classical.bound import certify, cheap_bound
from metavmc.engine.problems.exact import best_states
from metavmc.engine.problems.model import SpinModel
from metavmc.formats.files import read_problem
from metavmc.spec.problems import MaxCut, Qubo
from metavmc.spec.terms import Terms

FILES = ["biqmac/rudy/g05_60.0", "biqmac/rudy/g05_100.0"]
FILES += [f"gset/G{number}" for number in (1, 11, 14, 22, 32, 43, 55, 70, 81)]


def _half_full(n, real=False):
    random = np.random.default_rng(0)
    rows, cols = np.nonzero(np.triu(random.random((n, n)) < 0.5, 1))
    return MaxCut(n=n, edges=Terms.of(rows, cols, random.normal(size=len(rows)) if real else 1.0))


def _choose_ten(n, penalty=1000.0):
    matrix = np.random.default_rng(0).normal(size=(n, n)) + penalty * (1 - 20 * np.eye(n))
    return Qubo(n=n, terms=Terms.of(*np.indices((n, n)).reshape(2, -1), matrix.ravel()), offset=100 * penalty)


def _random_graph(n, edges):
    return MaxCut(n=n, edges=Terms.of(*np.random.default_rng(0).integers(n, size=(2, edges))))


def _torus(side):
    site, signs = np.arange(side**2), np.random.default_rng(0).choice([-1, 1], 2 * side**2)
    neighbours = np.append((site + side) % side**2, site // side * side + (site + 1) % side)
    return MaxCut(n=side**2, edges=Terms.of(np.tile(site, 2), neighbours, signs))


def _timed(work, repeats=3):
    """The result of the work, and its shortest time."""
    results = []
    seconds = min(timeit.repeat(lambda: results.append(work()), number=1, repeat=repeats))
    return results[0], seconds


def _sdp_bound(problem, solver="auto"):
    return certify(SpinModel.of(problem), solver=solver).sdp_bound


def exact():
    print("| Max-Cut, vertices | Unit weights, ms | Real weights, ms |\n|---|---|---|")
    for n in (12, 20, 25, 30):
        models = [SpinModel.of(_half_full(n, real)) for real in (False, True)]
        print(f"| {n} |", *(f"{1e3 * _timed(partial(best_states, model))[1]:.2f} |" for model in models))


def solvers():
    problems = {"Max-Cut, n = 50": _half_full(50), "QUBO with a penalty, n = 40": _choose_ten(40)}
    ways = {
        name: partial(_sdp_bound, solver=name) for name in ("auto", "low_rank", "interior_point", "cvxpy")
    }
    print("| Solver |", *(f"{name} | ms |" for name in problems), "\n|---|---|---|---|---|")
    for name, way in (ways | {"plain SCS": lambda problem: plain_scs(SpinModel.of(problem))}).items():
        results = (_timed(partial(way, problem)) for problem in problems.values())
        print(f"| {name} |", *(f"{value:.4f} | {1e3 * seconds:.1f} |" for value, seconds in results))


def instances():
    if not (folder := os.environ.get("METAVMC_INSTANCES")):
        print("Skipped: METAVMC_INSTANCES does not name the folder of benchmark instances.")
        return
    print("| Instance | Vertices | sdp_bound | bound | ms |\n|---|---|---|---|---|")
    for path in (Path(folder, file) for file in FILES):
        problem = read_problem(path.read_bytes(), format="rudy")
        found, seconds = _timed(lambda problem=problem: certify(SpinModel.of(problem)))
        print(
            f"| {path.name} | {problem.n} | {found.sdp_bound:.2f} | {found.bound:.0f} | {1e3 * seconds:.1f} |"
        )


def large():
    print(
        "| Graph | Edges | bound | Seconds | Longest wait for a stop, ms | Peak memory so far, MB | Notes |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, build in {
        "Random, 10,000 vertices": partial(_random_graph, 10**4, 10**5),
        "Random, 100,000 vertices": partial(_random_graph, 10**5, 10**6),
        "Random, 500,000 vertices": partial(_random_graph, 5 * 10**5, 10**6),
        "707 x 707 torus, weights of +1 and -1": partial(_torus, 707),
        "Random, 1,000,000 vertices": partial(_random_graph, 10**6, 10**7),
    }.items():
        model = SpinModel.of(build())
        _ = model.adjacency, cheap_bound(model)  # Made once, and shared with the other stages.
        looks = [time.perf_counter()]
        found = certify(model, lambda looks=looks: looks.append(time.perf_counter()))
        waits = np.diff([*looks, time.perf_counter()])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        cells = (
            name,
            len(model.couplings),
            found.bound,
            f"{waits.sum():.2f}",
            f"{1e3 * waits.max():.0f}",
            peak,
        )
        print("|", *(f"{cell} |" for cell in cells), *found.notes, "|", flush=True)


def main(arguments=()):
    parts = {part.__name__: part for part in (exact, solvers, instances, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args(arguments).parts
    certify(SpinModel.of(_half_full(30)), solver="low_rank", iterations=8)  # Compiles the kernels.
    for name in chosen:
        parts[name]()
        print()


if __name__ == "__main__":
    main(None)
