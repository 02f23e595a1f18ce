"""Local sweeps and parallel tempering on Edwards-Anderson glasses, beside peapods.

Both get the same couplings, temperatures, replicas and sweeps, and measure after every sweep. Our time
is that of the whole job, with its error bars and verdict. That of peapods is its `sample` call alone, with
the fastest of its update rules and threading modes.
For effective samples it may also use its cluster moves. Both get as many threads as torch has:

    OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python -m benchmarks.sampling
"""

import argparse
import math
import os
import time
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import metavmc
from metavmc.engine.problems.generators import lattice_bonds
from metavmc.engine.sampling.diagnostics import integrated_time
from metavmc.spec.problems import Ising
from metavmc.spec.terms import Terms

CHAINS = 16
GLASSES = [((16, 16), "gaussian"), ((32, 32), "pm1"), ((8, 8, 8), "gaussian"), ((12, 12, 12), "pm1")]
LADDERS = [
    ((16, 16), [1.2], 100_000),
    ((16, 16), np.geomspace(2.0, 0.7, 10), 16_000),
    ((8, 8, 8), [1.6], 40_000),
    ((8, 8, 8), np.geomspace(2.0, 1.25, 8), 8_000),
]
RULES = ("metropolis", "gibbs")
SETTINGS = [(rule, "houdayer", None) for rule in RULES] + [
    ("metropolis", move, interval)
    for move, interval in [("houdayer", 1), ("houdayer", 8), ("jorg", 1), ("cmr", 1)]
]
"""Of peapods: the update rule, and a cluster move with the sweeps between two of them."""


@dataclass(frozen=True)
class Glass:
    shape: tuple[int, ...]
    couplings: np.ndarray
    """Shaped (axis, *shape), in the order of `lattice_bonds`."""

    @classmethod
    def draw(cls, shape, distribution):
        normal = np.random.default_rng(0).standard_normal((len(shape), *shape))
        return cls(shape, normal if distribution == "gaussian" else np.sign(normal))

    @property
    def n(self):
        return math.prod(self.shape)

    @property
    def name(self):
        return " x ".join(map(str, self.shape))

    def ours(self, betas, tempering, **settings):
        bonds = Terms.of(*lattice_bonds(list(self.shape), True), self.couplings.ravel())
        job = {"kind": "sample", "problem": Ising(n=self.n, couplings=bonds), "betas": betas.tolist()}
        job |= {"method": "parallel_tempering" if tempering else "local", "ladder": "betas", "seed": 0}
        return partial(metavmc.run, job | {"chains": CHAINS} | settings, store=metavmc.LocalStore())

    def theirs(self, betas, replicas):
        from peapods import Ising as Peapods

        couplings = np.ascontiguousarray(-np.moveaxis(self.couplings, 0, -1))
        return Peapods(self.shape, couplings, 1 / betas, n_replicas=replicas)


def timed(call, repeats=1):
    """The shortest time, and the last result."""
    seconds = math.inf
    for _ in range(repeats):
        began = time.perf_counter()
        result = call()
        seconds = min(seconds, time.perf_counter() - began)
    return seconds, result


def throughput(glass, tempering, sweeps):
    """Nanoseconds for an update: ours, ours with every state kept, and that of peapods."""
    betas = 1 / np.geomspace(2.0, 1.0, 16)
    updates = sweeps * glass.n * CHAINS * len(betas)
    job = partial(glass.ours, betas, tempering, burn_in=0, thin=1, draws=sweeps)
    ours = [timed(job(keep=keep), 3)[0] / updates for keep in ("nothing", "states")]
    theirs = math.inf
    for rule, sequential, replicas in product(RULES, (True, False), (2, CHAINS)):
        short = 8_000_000 // (glass.n * replicas * len(betas))
        options = {"pt_interval": 1 if tempering else None, "warmup_ratio": 0.0, "sequential": sequential}
        seconds, _ = timed(partial(glass.theirs(betas, replicas).sample, short, rule, **options))
        theirs = min(theirs, seconds / (short * glass.n * replicas * len(betas)))
    return [1e9 * seconds for seconds in (*ours, theirs)]


def our_rate(glass, betas, sweeps, update):
    """Effective samples of the squared overlap at the coldest beta, for each second of the whole job."""
    thin = 10
    job = glass.ours(
        betas, len(betas) > 1, update=update, burn_in=sweeps // 4, thin=thin, draws=sweeps // thin
    )
    with TemporaryDirectory() as folder:
        job(output=folder)
        states = np.load(Path(folder, "samples.npz"))["states"][-1]
    squares = np.square((states[::2] * states[1::2]).mean(2))
    return squares.size / integrated_time(squares) / timed(job)[0]


def their_rate(glass, betas, sweeps, rule, cluster_move, interval):
    """The same from the time that peapods measures, which is half of `1 + 2 * sum of autocorrelations`."""
    model = glass.theirs(betas, 2)
    run = partial(
        model.sample,
        sweep_mode=rule,
        pt_interval=1 if len(betas) > 1 else None,
        overlap_cluster_update_interval=interval,
        overlap_cluster_build_mode=cluster_move,
        warmup_ratio=0.0,
        sequential=torch.get_num_threads() == 1,
    )
    seconds, _ = timed(partial(run, sweeps // 4))
    tau = 2 * run(sweeps, autocorrelation_max_lag=sweeps // 20)["overlap2_tau"][-1]
    return sweeps / tau / (5 * seconds)


def compare_updates():
    print("| Glass | Method | metavmc, ns | with states kept | peapods, ns | Ratio | with states kept |")
    print("|---" * 7 + "|")
    for (shape, distribution), tempering in product(GLASSES, (False, True)):
        glass = Glass.draw(shape, distribution)
        ours, keeping, theirs = throughput(glass, tempering, 1000)
        times = f"{ours:.2f} | {keeping:.2f} | {theirs:.1f} | {theirs / ours:.1f} | {theirs / keeping:.1f}"
        print(
            f"| {glass.name} {distribution} | {'tempering' if tempering else 'local'} | {times} |", flush=True
        )


def compare_samples(dimensions):
    print("| Glass | Temperatures | metavmc, heat bath | default | peapods | Its best setting | Ratio |")
    print("|---" * 7 + "|")
    for shape, temperatures, sweeps in LADDERS:
        if len(shape) in dimensions:
            glass, betas = Glass.draw(shape, "gaussian"), 1 / np.array(temperatures)
            ours = [our_rate(glass, betas, sweeps, update) for update in ("heat_bath", "auto")]
            rates = {setting: their_rate(glass, betas, sweeps, *setting) for setting in SETTINGS}
            rule, move, interval = best = max(rates, key=rates.get)
            setting = f"{rule}, {move} every {interval}" if interval else rule
            ladder = f"{len(betas)} from {temperatures[0]:g} to " * (len(betas) > 1) + f"{temperatures[-1]:g}"
            cells = " | ".join(f"{rate:,.0f}" for rate in (*ours, rates[best]))
            print(
                f"| {glass.name} | {ladder} | {cells} | {setting} | {ours[1] / rates[best]:.1f} |",
                flush=True,
            )


def main():
    parts = {"updates": compare_updates} | {f"samples-{d}d": partial(compare_samples, [d]) for d in (2, 3)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    os.environ["RAYON_NUM_THREADS"] = str(torch.get_num_threads())
    for name in parser.parse_args().parts:
        print(f"\n{name}, on {torch.get_num_threads()} thread(s)\n")
        parts[name]()


if __name__ == "__main__":
    main()
