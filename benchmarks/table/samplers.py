"""Markov chains beside peapods and dwave-samplers: the same couplings, temperatures and number of updates."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from benchmarks.table import inputs
from benchmarks.table.annealers import as_bqm
from benchmarks.table.figures import CORES, measured, timed

import metavmc
from metavmc.engine.problems.generators import lattice_bonds
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising
from metavmc.spec.terms import Terms

CHAINS, SWEEPS = 16, 500
BETAS = 1 / np.geomspace(2.0, 1.0, 16)
RULES = ("metropolis", "gibbs")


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
    def problem(self):
        bonds = Terms.of(*lattice_bonds(list(self.shape), True), self.couplings.ravel())
        return Ising(n=math.prod(self.shape), couplings=bonds)

    def in_peapods(self, betas, replicas):
        from peapods import Ising as Peapods

        couplings = np.ascontiguousarray(-np.moveaxis(self.couplings, 0, -1))
        return Peapods(self.shape, couplings, 1 / betas, n_replicas=replicas)


def sampling_job(problem, method, betas=BETAS):
    job = {"kind": "sample", "problem": problem, "betas": betas.tolist(), "method": method, "ladder": "betas"}
    return job | {"chains": CHAINS, "burn_in": 0, "thin": 1, "draws": SWEEPS, "seed": 0}


def _ours(job):
    """The whole job, with its error bars and verdict. Like the peers, it stores no state after each sweep."""
    figures, _ = measured(metavmc.run, job | {"keep": "nothing"})
    figures.work = inputs.terms(job["problem"])
    return figures


def on_lattice(method, dimensions, distribution, side):
    """peapods has the fastest of its update rules and threading modes, scaled up from a shorter run."""
    glass = Glass.draw((side,) * dimensions, distribution)
    figures, times = _ours(sampling_job(glass.problem, method)), []
    for rule, sequential, replicas in product(RULES, (True, False), (2, CHAINS)):
        sweeps = max(8, 3_000_000 // (side**dimensions * replicas * len(BETAS)))
        options = {"pt_interval": None if method == "local" else 1, "sequential": sequential}
        seconds, _ = timed(
            glass.in_peapods(BETAS, replicas).sample, sweeps, rule, warmup_ratio=0.0, **options
        )
        times.append(seconds / (sweeps * replicas))
    figures.peers["peapods"] = min(times) * SWEEPS * CHAINS
    return figures


def on_graph(make, n):
    """dwave-samplers runs one chain at each beta, measures nothing, and is credited with every core."""
    from dwave.samplers import SimulatedAnnealingSampler

    model = SpinModel.of(make(n))
    betas = BETAS / abs(model.unit)
    figures = _ours(sampling_job(model.problem, "local", betas))
    options = {"beta_schedule_type": "custom", "beta_schedule": betas}
    sample = partial(SimulatedAnnealingSampler().sample, as_bqm(model), **options)
    setup, whole = (timed(sample, num_sweeps_per_beta=sweeps)[0] for sweeps in (1, SWEEPS))
    figures.peers["dwave-samplers"] = max(whole - setup, whole / 2) * CHAINS / CORES
    return figures


def network_step(network, n):
    """A variational step on 256 draws: a job's whole training stage over its steps."""
    ensemble = {"type": "edwards_anderson", "shape": [math.isqrt(n)] * 2}
    ensemble = {"type": network, "n": n} if network == "sk" else ensemble
    ensemble = {"type": "random_coloring", "n": n, "colors": 4, "c": 6} if network == "shared" else ensemble
    job = {"kind": "sample", "problem": {"ensemble": ensemble}, "betas": [0.7], "seed": 0}
    job |= {"effort": 1e-3, "draws": 2, "thin": 1, "burn_in": 0}
    steps = 4 if network in ("gade", "transformer", "nade", "sk") else 40
    neural = {"network": network, "population": 64, "variance_stop": 0, "steps": steps}
    figures, result = measured(metavmc.run, job | {"neural": neural})
    figures.seconds = result.timing.stages["train"] / steps
    figures.work = n ** {"twobo": 1.5, "nade": 1, "gade": 1}.get(network, 2)
    return figures
