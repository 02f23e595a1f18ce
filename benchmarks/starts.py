"""How good each start is: the network's own mean value over the best value, on unseen problems.

No refinement, 128 samples a step. The best value comes from a default solve with refinement.
Set METAVMC_INSTANCES for the rows on Gset files.
"""

import os
from pathlib import Path

import numpy as np

import metavmc
from metavmc.engine.problems.resolver import Resolver
from metavmc.formats.files import read_file
from metavmc.spec.ensembles import Draws
from metavmc.spec.problems import MaxCut
from metavmc.spec.terms import Terms

STORE = metavmc.LocalStore()
RANDOM_GRAPHS = {"type": "erdos_renyi", "n": 50, "p": 0.5}
BEST_KNOWN = {"G22": 13359, "G55": 10299}


def unseen(ensemble, count=64):
    draws = Draws(ensemble=ensemble, count=count, seed=12345)
    return [entry.load() for entry in Resolver(STORE.load_problem).entries([draws])]


def solve(problems, **settings):
    job = {"kind": "fine_tune", "problems": problems, "seed": 1, "bound": False}
    return metavmc.run(job | settings, store=STORE).problems


def train(ensemble, seed=0, **settings):
    job = {
        "kind": "meta_train",
        "ensemble": ensemble,
        "seed": seed,
        "initialization": "random",
        "search": False,
    }
    return metavmc.run(job | settings, store=STORE).initialization.id


def best_values(problems):
    return np.array([problem.value for problem in solve(problems, initialization="builtin")])


def ratios(problems, best, start, steps=15, **settings):
    tuned = solve(problems, initialization=start, steps=steps, refine=False, **settings)
    return np.array([problem.variational.mean for problem in tuned]) / best


def row(*cells):
    def text(cell):
        if isinstance(cell, str):
            return cell
        error = f" ± {cell.std(ddof=1) / np.sqrt(len(cell)):.4f}" if len(cell) > 1 else ""
        return f"{cell.mean():.4f}{error}"

    print("|", " | ".join(map(text, cells)), "|", flush=True)


def table(*header):
    print()
    row(*header)
    print("|---" * len(header) + "|")


def trained_on_the_ensemble():
    table("Ensemble, n = 50", "Conditioned", "`builtin`", "`builtin`, 0 steps", "Fixed", "Random, 300 steps")
    ensembles = {f"Paper's, sigma {s}": {"type": "perturbed_graph", "sigma": s} for s in (0.3, 0.5, 0.7)}
    for name, ensemble in (ensembles | {"Random graphs": RANDOM_GRAPHS, "SK": {"type": "sk"}}).items():
        problems = unseen(ensemble)
        runs = [
            (train(ensemble), 15),
            ("builtin", 15),
            ("builtin", 0),
            (train(ensemble, conditioned=False), 15),
        ]
        best = best_values(problems)
        row(name, *(ratios(problems, best, *run) for run in [*runs, ("random", 300)]))


def spread_of_fixed_starts():
    table("Fixed starts at sigma 0.3, on ten base graphs", "Mean", "Worst")
    ensembles = [{"type": "perturbed_graph", "sigma": 0.3, "base_seed": seed} for seed in range(10)]
    tests = [(problems := unseen(ensemble, 32), best_values(problems)) for ensemble in ensembles]
    for first in ("auto", "random"):
        starts = [train(ensemble, conditioned=False, initialization=first) for ensemble in ensembles]
        means = np.array([ratios(*test, start).mean() for test, start in zip(tests, starts, strict=True)])
        row(f"`initialization: {first}`", means, means.min(keepdims=True))


def relabelled(graph, rng):
    order = rng.permutation(graph.n)
    return MaxCut(n=graph.n, edges=Terms.of(order[graph.edges.rows], order[graph.edges.cols]))


def carried_over():
    table("Trained on random graphs, n = 50, p = 0.5, and used on", "Score", "With the vertices shuffled")
    start, rng = train(RANDOM_GRAPHS), np.random.default_rng(0)
    for n, p in [(30, 0.5), (50, 0.1), (50, 0.9), (100, 0.5), (200, 0.5), (200, 0.05)]:
        problems = unseen(RANDOM_GRAPHS | {"n": n, "p": p}, 32)
        shuffled, best = [relabelled(problem, rng) for problem in problems], best_values(problems)
        row(f"n = {n}, p = {p}", ratios(problems, best, start), ratios(shuffled, best, start))


def large_graphs(folder):
    table(
        "Over the best known cut",
        "`builtin`, 0 steps",
        "`builtin`, 15 steps",
        "Random, 300 steps of SGD",
        "Of SR",
    )
    for name, best in BEST_KNOWN.items():
        problems = [read_file(folder / "gset" / name)] * 4
        runs = [("builtin", 0), ("builtin", 15), ("random", 300)]
        sr = ratios(problems, best, "random", 300, optimizer={"type": "sr"})
        row(name, *(ratios(problems, best, *run) for run in runs), sr)


def main():
    trained_on_the_ensemble()
    spread_of_fixed_starts()
    carried_over()
    if folder := os.environ.get("METAVMC_INSTANCES"):
        large_graphs(Path(folder))


if __name__ == "__main__":
    main()
