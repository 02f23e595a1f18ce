"""Steps of variational Monte Carlo beside NetKet, in float32 and with compilation left out.

NetKet gets one chain for each sample, no discards, and the fastest forms of its operator and of SR.
"""

import os
from functools import cache, partial

import numpy as np
from benchmarks.table import inputs
from benchmarks.table.figures import measured, median_time, timed

import metavmc
from metavmc.engine.vmc.optimizers import learning_rate
from metavmc.spec.tuning import FineTune

SAMPLES, QUANTUM_SAMPLES, FIELD = 128, 1024, 3.0


def import_netket():
    os.environ |= {"JAX_ENABLE_X64": "0", "NETKET_ENABLE_X64": "0", "NETKET_NO_TIPS": "1"}
    import jax
    import netket

    return jax, netket


def tuning_job(optimizer, steps, count, n):
    job = {"kind": "fine_tune", "problems": [inputs.half_full(n, seed) for seed in range(count)]}
    job |= {"initialization": "random", "hidden": n, "samples": SAMPLES, "optimizer": optimizer}
    return job | {"steps": steps, "refine": False, "bound": False, "seed": 0}


def classical_step(optimizer, steps, count, n):
    """A whole job's time over its steps and graphs, and the mean cut on the graphs that NetKet tunes too."""
    figures, result = measured(metavmc.run, tuning_job(optimizer, steps, count, n))
    figures.seconds /= steps * count
    figures.work = n * n
    figures.peers["NetKet"], theirs = netket_cuts(optimizer, steps, n)
    ours = [problem.variational.mean for problem in result.problems[: len(theirs)]]
    figures.note = f"Cut {np.mean(ours):,.1f}, NetKet {np.mean(theirs[:count]):,.1f}"
    figures.note += f", over {len(ours)} graphs" if len(ours) > 1 else ", on one graph"
    return figures


@cache
def netket_cuts(name, steps, n):
    """The best seconds a step over a few graphs, and each one's mean cut."""
    jax, nk = import_netket()

    @jax.tree_util.register_pytree_node_class
    class Diagonal(nk.operator.DiscreteJaxOperator):
        dtype, is_hermitian, max_conn_size = np.float32, True, 1

        def __init__(self, hilbert, couplings):
            super().__init__(hilbert)
            self.couplings = couplings

        def get_conn_padded(self, spins):
            return spins[..., None, :], ((spins @ self.couplings) * spins).sum(-1, keepdims=True)

        def tree_flatten(self):
            return (self.couplings,), self.hilbert

        @classmethod
        def tree_unflatten(cls, hilbert, leaves):
            return cls(hilbert, *leaves)

    job = FineTune(**tuning_job(name, steps, (8 if n <= 50 else 2) if name == "sgd" else 1, n))
    optimizer = (nk.optimizer.Adam if name == "adam" else nk.optimizer.Sgd)(learning_rate(job.optimizer, n))
    times, cuts, hilbert = [], [], nk.hilbert.Spin(0.5, n)
    for seed, edges in enumerate(problem.edges for problem in job.problems):
        couplings, scale = np.zeros((n, n), np.float32), np.sqrt(2 * len(edges) / n)
        couplings[edges.rows, edges.cols] = 1 / scale
        hamiltonian, state = Diagonal(hilbert, jax.numpy.asarray(couplings)), _state(hilbert, SAMPLES, seed)
        if name == "sr":
            driver = nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, diag_shift=0.1)
        else:
            driver = nk.driver.VMC(hamiltonian, optimizer, variational_state=state)
        _advance(driver, 3)
        times.append(timed(_advance, driver, steps - 3)[0] / (steps - 3))
        cuts.append((len(edges) - scale * float(state.expect(hamiltonian).mean.real)) / 2)
    return min(times), cuts


def _state(hilbert, samples, seed=0, dtype=np.float32):
    nk = import_netket()[1]
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=samples, dtype=np.float32)
    model = nk.models.RBM(alpha=1, param_dtype=dtype)
    return nk.vqs.MCState(sampler, model, n_samples=samples, n_discard_per_chain=0, seed=seed)


def _advance(driver, steps):
    driver.run(steps, out=None, show_progress=False)
    import_netket()[0].block_until_ready(driver.state.parameters)


def quantum_step(wavefunction, side):
    """An SR step on the square Ising model, from two whole jobs of different lengths."""
    ensemble = {"type": "transverse_ising", "shape": [side, side], "field": FIELD}
    job = {"kind": "fine_tune", "problems": [{"ensemble": ensemble}], "initialization": "random", "seed": 0}
    job |= {"samples": QUANTUM_SAMPLES, "hidden": side**2, "steps": 2}
    job["quantum"] = {"wavefunction": wavefunction, "symmetry": False, "final_sweeps": 8, "exact": False}
    figures, _ = measured(metavmc.run, job | {"steps": 42})
    figures.seconds = (figures.seconds - median_time(metavmc.run, job)[0]) / 40
    figures.work, figures.peers["NetKet"] = side**4, netket_step(wavefunction, side)
    return figures


def netket_step(wavefunction, side):
    """Its fastest step. Conjugate gradients win where there are more parameters than samples."""
    nk = import_netket()[1]
    hilbert, real, optimizer = nk.hilbert.Spin(0.5, side**2), wavefunction == "real", nk.optimizer.Sgd(0.02)
    hamiltonian = nk.operator.IsingJax(hilbert, nk.graph.Square(side), h=FIELD, J=-1.0, dtype=np.float32)
    gradients = nk.optimizer.SR(nk.optimizer.qgt.QGTOnTheFly, diag_shift=0.01, holomorphic=not real or None)
    forms = [partial(nk.driver.VMC, preconditioner=gradients)]
    forms += [partial(nk.driver.VMC_SR, diag_shift=0.01)] * (side**4 < QUANTUM_SAMPLES)
    times = []
    for form in forms:
        state = _state(hilbert, QUANTUM_SAMPLES, dtype=np.float32 if real else np.complex64)
        driver = form(hamiltonian, optimizer, variational_state=state)
        times += [timed(_advance, driver, 1)[0] for _ in range(5)]
    return min(times)


def module_step(n):
    """An SR step of a user's own torch network, with 16 hidden units."""
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(n, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    ring = {"ensemble": {"type": "transverse_ising", "shape": [n]}}
    tune = partial(
        metavmc.tune_module, ring, module, samples=256, quantum={"final_sweeps": 8, "exact": False}
    )
    figures, _ = measured(tune, steps=20)
    figures.seconds, figures.work = figures.seconds / 20, n * n
    return figures
