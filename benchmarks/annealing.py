"""Time to reach one cut: metavmc beside dwave-samplers, OpenJij and simulated-bifurcation.

python -m benchmarks.annealing [--problems G22 sk-1000] [--seconds 1] [--cores 2] [--peers FILE.json]
python -m benchmarks.annealing --scaling    default jobs of growing size, without the peers

Each peer is tried on one core with several run lengths and schedules. Its time is the expected time of its
best setting for the very target, as if it ran one read on each core at no cost: one call's setup, plus a
read's time over the chance that some core succeeds. Building its model and choosing its setting are free.
The target is the best value that dwave-samplers or OpenJij reaches twice, and is expected to within
`--seconds`. Our time is the wall time of `metavmc.run` with default settings and that target, added over
several seeds and divided by the number that reached it. With a target, the default leaves out the learned
stage until annealing has failed; `steps: 5` runs it first.
"""

import argparse
import json
import math
import resource
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.gset import read_instance

import metavmc
from metavmc.engine.classical.graph import Graph
from metavmc.engine.classical.schedule import Schedule
from metavmc.engine.door import set_threads, warm_up
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import MaxCut
from metavmc.spec.terms import Terms


def _complete(n):
    first, second = np.triu_indices(n, 1)
    signs = np.random.default_rng(0).choice([-1, 1], len(first))
    return MaxCut(n=n, edges=Terms.of(first, second, signs))


def _random(n, edges):
    return MaxCut(n=n, edges=Terms.of(*np.random.default_rng(0).integers(n, size=(2, edges))))


PROBLEMS = {
    "g05_60.0": partial(read_instance, "biqmac/rudy/g05_60.0"),
    "g05_100.1": partial(read_instance, "biqmac/rudy/g05_100.1"),
    "w01_100.0": partial(read_instance, "biqmac/rudy/w01_100.0"),
    "ising2.5-100": partial(read_instance, "biqmac/ising/ising2.5-100_5555"),
    "t3g7": partial(read_instance, "biqmac/ising/t3g7_5555"),
    **{name: partial(read_instance, f"gset/{name}") for name in ("G1", "G14", "G22", "G55", "G70", "G81")},
    "complete-1000": partial(_complete, 1000),
    "random-50000": partial(_random, 50_000, 250_000),
}


def _bqm(problem):
    import dimod

    edges = problem.edges
    pairs = edges.rows, edges.cols, edges.values
    return dimod.BQM.from_numpy_vectors(np.zeros(problem.n), pairs, 0.0, "SPIN")


def _tuned_betas(problem):
    """The range that our own schedule covers. It suits the peers better than their defaults do."""
    model = SpinModel.of(problem)
    spins = model.spins(np.random.default_rng(0).integers(2, size=problem.n))
    schedule = Schedule.of(Graph.of_model(model).descend(spins)[1])
    return (1 / (2 * abs(model.unit) * schedule.at(np.array([0.1, 0.95])))).tolist()


def _dwave(problem):
    from dwave.samplers import SimulatedAnnealingSampler

    def sample(options, sweeps, reads):
        return sampler.sample(bqm, num_sweeps=sweeps, num_reads=reads, **options).record.energy

    sampler, bqm, betas = SimulatedAnnealingSampler(), _bqm(problem), _tuned_betas(problem)
    return {"default": partial(sample, {}), "tuned": partial(sample, {"beta_range": betas})}


def _openjij(problem):
    import openjij

    def sample(options, sweeps, reads):
        return sampler.sample(bqm, num_sweeps=sweeps, num_reads=reads, sparse=sparse, **options).record.energy

    def sample_hubo(sweeps, reads):
        options = {"num_sweeps": sweeps, "num_reads": reads, "beta_min": hot, "beta_max": cold}
        return sampler.sample_hubo(couplings, "SPIN", **options).record.energy

    couplings = {(i, j): weight for i, j, weight in problem.edges.to_list()}
    sparse, (hot, cold) = len(couplings) < problem.n**2 / 8, _tuned_betas(problem)
    sampler, bqm = openjij.SASampler(), openjij.BinaryQuadraticModel({}, couplings, "SPIN", sparse=sparse)
    return {"tuned": partial(sample, {"beta_min": hot, "beta_max": cold}), "tuned hubo": sample_hubo}


def _bifurcation(problem):
    """A read is a batch of 16 agents, which its matrix products need to be efficient."""
    import simulated_bifurcation
    import torch

    def sample(mode, steps, reads):
        options = {"agents": 16, "max_steps": steps, "mode": mode, "early_stopping": False, "verbose": False}
        states = (ising.minimize(**options) for _ in range(reads))
        return np.array([float(((upper @ spins) * spins).sum(0).min()) for spins in states])

    if problem.n > 5000:
        return {}  # It holds the couplings as a dense matrix.
    upper, edges = torch.zeros(problem.n, problem.n), problem.edges
    upper[edges.rows, edges.cols] = torch.tensor(edges.values, dtype=torch.float32)
    ising = simulated_bifurcation.core.Ising(-(upper + upper.T), dtype=torch.float32)
    return {mode: partial(sample, mode) for mode in ("ballistic", "discrete")}


PEERS = {"dwave-samplers": _dwave, "OpenJij": _openjij, "simulated-bifurcation": _bifurcation}
RIVALS = ("dwave-samplers", "OpenJij")


def _timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def measure_peer(prepare, problem, seconds):
    """For each setting: its setup time, the time of a read, and the reads' cuts."""
    settings, total = [], float(problem.edges.values.sum())
    for name, sample in prepare(problem).items():
        setup = _timed(sample, 2, 1)[1]
        if setup < seconds / 4:
            setup = min(_timed(sample, 2, 1)[1] for _ in range(3))
        read = 0.0
        for sweeps in (16, 64, 256, 1024, 4096, 16384):
            if setup > seconds or 4 * read > seconds or sweeps > 40 * problem.n:
                break
            energies, spent, reads = [], 0.0, 1
            while len(energies) < 2 or (spent < seconds and len(energies) < 500):
                found, elapsed = _timed(sample, sweeps, reads)
                energies += found.tolist()
                spent += max(elapsed - setup, 1e-6)
                read = spent / len(energies)
                reads = min(500, 30 * len(energies), math.ceil(max(seconds - spent, read) / read))
            cuts = [(total - energy) / 2 for energy in energies]
            settings.append({"name": f"{name}, {sweeps} sweeps", "setup": setup, "read": read, "cuts": cuts})
    return settings


def expected_time(settings, target, cores, fewest_hits=1):
    """The least expected time over the settings, and that setting's name."""
    times = [(math.inf, "")]
    for setting in settings:
        hits = sum(cut >= target - 1e-7 * abs(target) for cut in setting["cuts"])
        if hits >= fewest_hits:
            chance = 1 - (1 - hits / len(setting["cuts"])) ** cores
            times.append((setting["setup"] + setting["read"] / chance, setting["name"]))
    return min(times)


def choose_target(peers, seconds, cores):
    settings = [setting for name in RIVALS for setting in peers[name]]
    cuts = sorted({cut for setting in settings for cut in setting["cuts"]}, reverse=True)
    return next(round(cut) for cut in cuts if expected_time(settings, cut, cores, 2)[0] <= seconds)


def our_time(problem, target, seconds, **settings):
    def solve(seed):
        job = {"kind": "fine_tune", "problems": [problem], "target": target, "seed": seed, **settings}
        return metavmc.run(job).problems[0].value >= target

    solve(0)
    runs = []
    while len(runs) < 5 or (sum(elapsed for _, elapsed in runs) < seconds and len(runs) < 200):
        runs.append(_timed(solve, 1 + len(runs)))
    hits, elapsed = map(sum, zip(*runs, strict=True))
    return elapsed / hits if hits else math.inf


def scaling():
    warm_up("cpu")
    print("| Job | Seconds | Of which refinement | Peak memory of the process, MB |\n|---|---|---|---|")
    jobs = {
        "1,000 graphs of 50 vertices": lambda: {"ensemble": {"type": "erdos_renyi", "n": 50}, "count": 1000}
    }
    jobs |= {f"{edges:,} edges, degree 10": partial(_random, edges // 5, edges) for edges in (10**5, 10**6)}
    for name, make in jobs.items():
        result, seconds = _timed(metavmc.run, {"kind": "fine_tune", "problems": [make()], "seed": 0})
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"| {name} | {seconds:.1f} | {result.timing.stages['refine']:.1f} | {megabytes} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each setting of each peer")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument(
        "--peers", type=Path, help="keep the peers' measurements in this file, and reuse them"
    )
    parser.add_argument("--scaling", action="store_true")
    options = parser.parse_args()
    set_threads(options.cores)
    if options.scaling:
        scaling()
        return
    kept = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    print(
        f"| Problem | Cut | metavmc | Learned stage first | {' | '.join(PEERS)} | Ratio | Rival's setting |"
    )
    print("|---" * (6 + len(PEERS)) + "|")
    ratios = []
    for name in options.problems:
        problem, peers = PROBLEMS[name](), kept.setdefault(name, {})
        set_threads(1)
        for peer in PEERS.keys() - peers.keys():
            peers[peer] = measure_peer(PEERS[peer], problem, options.seconds)
            if options.peers:
                options.peers.write_text(json.dumps(kept))
        set_threads(options.cores)
        target = choose_target(peers, options.seconds, options.cores)
        theirs = {peer: expected_time(peers[peer], target, options.cores) for peer in PEERS}
        ours = our_time(problem, target, options.seconds)
        times = [
            ours,
            our_time(problem, target, options.seconds, steps=5),
            *(t for t, _ in theirs.values()),
        ]
        cells = [f"{1000 * seconds:,.1f} ms" if seconds < math.inf else "not reached" for seconds in times]
        cells[2:] = [cell if peers[peer] else "not run" for cell, peer in zip(cells[2:], PEERS, strict=True)]
        rival, setting = min(theirs[peer] for peer in RIVALS)
        ratios.append(rival / ours)
        print(f"| {name} | {target} | {' | '.join(cells)} | {ratios[-1]:.1f} | {setting} |", flush=True)
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0.0
    print(f"\nThe faster rival's time over ours: geometric mean {mean:.1f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
