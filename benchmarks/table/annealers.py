"""The time to reach one value: metavmc beside dwave-samplers and OpenJij.

Each peer is tried on one core with several run lengths and schedules. Its time is the expected time of its
best setting for the very target, as if it ran one read on each core at no cost: one call's setup, plus a
read's time over the chance that some core succeeds. Building its model and choosing its setting are free.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from benchmarks.table import inputs
from benchmarks.table.figures import CORES, Figures, Peak, timed

import metavmc
from metavmc.engine.classical.schedule import Schedule
from metavmc.engine.door import warm_up
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel


class Setting(NamedTuple):
    name: str
    setup: float
    read: float
    energies: list[float]


def as_bqm(model):
    """Its energy is the objective less the model's offset, and negated if that is maximised."""
    import dimod

    biases, fields, pairs = abs(model.unit) * model.couplings, np.zeros(model.n), model.rows > 0
    fields[model.cols[~pairs] - 1] = biases[~pairs]
    couplings = model.rows[pairs] - 1, model.cols[pairs] - 1, biases[pairs]
    return dimod.BQM.from_numpy_vectors(fields, couplings, 0.0, "SPIN")


def objective(model, energy):
    return model.offset + math.copysign(1, model.unit) * energy


def _tuned_betas(model):
    """The range that our own schedule covers. It mostly suits the peers better than their defaults do."""
    spins = model.spins(np.random.default_rng(0).integers(2, size=model.n))
    schedule = Schedule.of(Graph.of_model(model).descend(spins)[1])
    return (1 / (abs(model.unit) * schedule.at(np.array([0.1, 0.95])))).tolist()


def _dwave(model):
    from dwave.samplers import SimulatedAnnealingSampler

    def sample(options, sweeps, reads):
        return sampler.sample(bqm, num_sweeps=sweeps, num_reads=reads, **options).record.energy

    sampler, bqm, betas = SimulatedAnnealingSampler(), as_bqm(model), _tuned_betas(model)
    return {"default": partial(sample, {}), "tuned": partial(sample, {"beta_range": betas})}


def _openjij(model):
    import openjij

    def sample(sweeps, reads):
        return sampler.sample(bqm, num_sweeps=sweeps, num_reads=reads, sparse=sparse, **betas).record.energy

    def sample_hubo(sweeps, reads):
        return sampler.sample_hubo(terms, "SPIN", num_sweeps=sweeps, num_reads=reads, **betas).record.energy

    (fields, couplings, _), sampler = as_bqm(model).to_ising(), openjij.SASampler()
    terms = couplings | {(site,): field for site, field in fields.items() if field}
    betas = dict(zip(("beta_min", "beta_max"), _tuned_betas(model), strict=True))
    sparse = len(couplings) < model.n**2 / 8
    bqm = openjij.BinaryQuadraticModel(fields, couplings, "SPIN", sparse=sparse)
    return {"tuned": sample, "tuned hubo": sample_hubo}


RIVALS = {"dwave-samplers": _dwave, "OpenJij": _openjij}


def try_settings(prepare, model, seconds, trial_seconds):
    """Each of a peer's settings whose read takes at most `seconds`, tried for `trial_seconds`."""
    settings = []
    for name, sample in prepare(model).items():
        setup = timed(sample, 2, 1)[0]
        if setup < seconds / 4:
            setup = min(timed(sample, 2, 1)[0] for _ in range(3))
        read = 0.0
        for sweeps in (16, 64, 256, 1024, 4096, 16384):
            if setup > seconds or 4 * read > seconds or sweeps > 40 * model.n:
                break
            energies, spent, reads = [], 0.0, 2
            while not energies or (spent < trial_seconds and len(energies) < 500):
                elapsed, found = timed(sample, sweeps, reads)
                energies += found.tolist()
                spent += max(elapsed - setup, 1e-6)
                read = spent / len(energies)
                reads = min(500, 30 * len(energies), math.ceil(max(trial_seconds - spent, read) / read))
            settings.append(Setting(f"{name}, {sweeps} sweeps", setup, read, energies))
    return settings


def _loosened(energy):
    return energy + 1e-9 * abs(energy)


def expected_time(settings, energy, cores, fewest_hits=1):
    """The least expected time over the settings, and that setting's name."""
    times = [(math.inf, "")]
    for name, setup, read, energies in settings:
        if (hits := np.sum(np.less_equal(energies, _loosened(energy)))) >= fewest_hits:
            times.append((setup + read / (1 - (1 - hits / len(energies)) ** cores), name))
    return min(times)


def choose_target(settings, seconds, cores):
    """The lowest energy that a setting reaches twice, and is expected to within `seconds`."""
    energies = sorted({energy for *_, found in settings for energy in found})
    return next(energy for energy in energies if expected_time(settings, energy, cores, 2)[0] <= seconds)


def our_time(model, energy, seconds, problems=None, **settings):
    """The time of whole jobs with this target, added over seeds and divided by the number that reached it."""

    def solve(seed):
        answers = metavmc.run(job | {"seed": seed}).problems
        return np.mean([(target - answer.value) * model.unit >= 0 for answer in answers])

    target = objective(model, _loosened(energy))
    job = {"kind": "fine_tune", "problems": problems or [model.problem], "target": target, **settings}
    solve(0)
    runs = []
    while len(runs) < 5 or (sum(elapsed for elapsed, _ in runs) < seconds and len(runs) < 200):
        runs.append(timed(solve, 1 + len(runs)))
    elapsed, hits = map(sum, zip(*runs, strict=True))
    return elapsed / hits if hits else math.inf


def race(make, n, count=1):
    """`count` problems are one graph under as many numberings, so that they share a target."""
    warm_up("cpu")
    model, rng = SpinModel.of(make(n)), np.random.default_rng(0)
    seconds = max(0.03, 8e-6 * inputs.terms(model.problem))
    tried = {name: try_settings(prepare, model, seconds, seconds / 3) for name, prepare in RIVALS.items()}
    energy = choose_target([setting for peer in tried.values() for setting in peer], seconds, CORES)
    problems = [model.problem, *(inputs.relabelled(model.problem, rng) for _ in range(count - 1))]
    with Peak() as peak:
        ours = our_time(model, energy, 0.3, problems)
    each, share = (CORES, 1) if count == 1 else (1, count / CORES)
    peers = {name: share * expected_time(settings, energy, each)[0] for name, settings in tried.items()}
    return Figures(ours, peak.megabytes, None, peers, f"To {objective(model, energy):.7g}")


def race_many(make, n, count):
    figures = race(make, n, count)
    figures.work = count
    return figures
