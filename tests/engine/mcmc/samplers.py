"""Samplers for tests, and their state as something to compare."""

import numpy as np

from metavmc.engine.mcmc.exchange import ReplicaExchange
from metavmc.engine.mcmc.local_sweep import LocalSweep
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import Sampler
from metavmc.engine.runtime.checkpoints import to_checkpoint
from metavmc.engine.sampling.neural.moves import neural_moves


def tempering(systems, keys, betas=(0, 0.5, 2)):
    first = systems[0].states(np.ones((16, systems[0].n)))
    replicas = Replicas.start(systems, np.array(betas), first, keys)
    return Sampler(replicas, systems, [LocalSweep(replicas, systems), ReplicaExchange(replicas, systems)])


def neural(system, betas, first, proposals, local_sweeps=0):
    replicas = Replicas.start([system], np.array(betas), first, [5])
    return Sampler(replicas, [system], neural_moves(replicas, system, proposals, "auto", local_sweeps))


def arrays_of(sampler):
    return to_checkpoint(sampler.replicas).arrays
