"""Annealing on one device, for `benchmarks.gpu`: whole jobs on G22, beside simulated-bifurcation.

A time to the best known cut is the wall time of all tries over the number that reached it. The peer gets its
best setting, chosen afterwards, and its matrix is on the device before the clock starts.
"""

import math
import time
from importlib.util import find_spec
from itertools import product

import torch
from benchmarks.gset import read_instance

import metavmc
from metavmc.spec.problems import MaxCut

BEST_KNOWN = 13359


def _tiny():
    """A 6 x 6 torus. It is bipartite, so its best cut holds every edge."""
    edges = [
        (6 * row + column, 6 * ((row + down) % 6) + (column + right) % 6)
        for row, column, (down, right) in product(range(6), range(6), ((0, 1), (1, 0)))
    ]
    return MaxCut(n=36, edges=edges), len(edges)


def _solve(problem, device, **settings):
    job = {"kind": "fine_tune", "problems": [problem], "device": device.partition(":")[0], **settings}
    return metavmc.run(job, device=device)


def _expected_seconds(attempt, target, tries):
    """Gives the best cut too. `attempt` maps a seed to a cut."""
    began = time.perf_counter()
    cuts = [attempt(seed) for seed in range(tries)]
    seconds, hits = time.perf_counter() - began, sum(cut >= target for cut in cuts)
    return seconds / hits if hits else math.inf, max(cuts)


def _bifurcation(problem, device, target, tiny):
    from simulated_bifurcation.core import Ising

    edges, upper = problem.edges, torch.zeros(problem.n, problem.n)
    upper[edges.rows, edges.cols] = torch.tensor(edges.values, dtype=torch.float32)
    upper = upper.to(device)
    ising = Ising(-(upper + upper.T), dtype=torch.float32, device=device)

    def attempts(mode, agents, steps):
        def attempt(seed):
            torch.manual_seed(seed)
            spins = ising.minimize(
                agents=agents, max_steps=steps, mode=mode, early_stopping=False, verbose=False
            )
            return float(upper.sum() - ((upper @ spins) * spins).sum(0).min()) / 2

        return attempt

    attempts("discrete", 4, 2)(0)
    sizes = [(4, 50)] if tiny else [(1024, 1000), (1024, 4000), (8192, 1000)]
    outcomes = [
        _expected_seconds(attempts(mode, *size), target, 1 if tiny else 3)
        for mode, size in product(("ballistic", "discrete"), sizes)
    ]
    return min(seconds for seconds, _ in outcomes), max(cut for _, cut in outcomes)


def rows(device, tiny):
    """What was measured, its value and its unit. An infinite time is a cut that was never reached."""
    name, (problem, target) = (
        ("A torus", _tiny()) if tiny else ("G22", (read_instance("gset/G22"), BEST_KNOWN))
    )
    timed = _solve(problem, device, time_limit=0.05 if tiny else 3, steps=0, bound=False, seed=0)
    rate = timed.problems[0].sweeps * problem.n / timed.timing.stages["refine"]

    def attempt(seed):
        return _solve(problem, device, target=target, seed=seed).problems[0].value

    timings = {"metavmc": _expected_seconds(attempt, target, 2 if tiny else 20)}
    if find_spec("simulated_bifurcation"):
        timings["simulated-bifurcation"] = _bifurcation(problem, device, target, tiny)
    found = [(f"{name}: annealing attempts", rate / 1e9, "billion a second")]
    for solver, (seconds, cut) in timings.items():
        found += [
            (f"{name}: {solver} to the cut {target}", seconds, "s"),
            (f"{name}: {solver}'s best cut", cut, ""),
        ]
    return found
