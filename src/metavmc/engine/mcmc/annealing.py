"""Cooling replicas along a schedule: simulated annealing or, with resampling, population annealing."""

import math

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.kernels.streams import random_bits, substream
from metavmc.engine.mcmc.replicas import Replicas, Systems
from metavmc.engine.mcmc.resampling import parents_of
from metavmc.engine.mcmc.sampler import Sampler, moves_for
from metavmc.engine.mcmc.systems import System
from metavmc.spec.sampling import Update


def cooling_betas(system: System, start: float, end: float, count: int) -> Reals:
    """So many betas after `start`, up to `end`: evenly spaced while it is hot, and then geometrically."""
    scale = system.local_field
    return np.sinh(np.linspace(math.asinh(scale * start), math.asinh(scale * end), count + 1))[1:] / scale


def anneal(
    replicas: Replicas,
    systems: Systems,
    update: Update,
    betas: Reals,
    sweeps: int,
    work: float,
    threads: int = 1,
    log_z: Reals | None = None,
) -> bool:
    """Go on for about this much work, and tell whether the schedule has ended.

    The replicas have one rung, and make their step k at `betas[k // sweeps]`. With `log_z`, each change of
    beta resamples them, and adds the logarithm of each problem's ratio of partition functions to it.
    """
    while work >= 0:
        stage = min(replicas.step // sweeps, len(betas) - 1)
        if log_z is not None and betas[stage] != replicas.betas[0]:
            log_z += resample(replicas, systems, betas[stage])
        replicas.betas = betas[stage : stage + 1]
        if replicas.step >= len(betas) * sweeps:
            return True
        sampler = Sampler(replicas, systems, moves_for(update, replicas, systems))
        sampler.threads, count = threads, min(sweeps - replicas.step % sweeps, 1 + int(work / sampler.cost))
        sampler.advance(count)
        work -= count * sampler.cost
    return False


def resample(replicas: Replicas, systems: Systems, beta: float) -> Reals:
    """Copy each chain in proportion to `w = exp(-(beta - old beta) E)`, and give each problem's `ln mean w`.

    The product of the means along a schedule is an unbiased estimate of `Z / Z(first beta)`, even where the
    chains lag behind the cooling (Hukushima and Iba's population annealing).
    """
    states, chains = replicas.states[:, 0], replicas.chains
    if len(set(systems)) == 1:  # Independent runs of one problem need only one call.
        energies = fetch(systems[0].energies(states))
    else:
        energies = np.array([fetch(each.energies(own)) for each, own in zip(systems, states, strict=True)])
    log_weights = (replicas.betas[0] - beta) * energies.reshape(-1, chains)
    offsets = random_bits(substream(np.array(replicas.keys), -1 - replicas.step), 0) / 2**32
    parents = np.array(list(map(parents_of, log_weights, offsets))) + chains * np.arange(len(states))[:, None]
    rows = states.swapaxes(2, 3).reshape(len(states) * chains, -1)[systems[0].put(parents)]
    states[:] = rows.reshape(len(states), chains // LANES, LANES, -1).swapaxes(2, 3)
    log_means: Reals = np.logaddexp.reduce(log_weights, 1) - math.log(chains)
    return log_means
