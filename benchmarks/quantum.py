"""A quantum disorder average beside NetKet, to the same error.

Each side runs in a process of its own, on every core and in float32. NetKet gets one chain for each sample,
no discards, and the fastest of its forms of SR. `--quick` has it solve 4 of the 64 chains, and scales up.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from benchmarks.quantum_accuracy import chain, chain_energy, chain_terms, drawn
from benchmarks.table.wavefunctions import import_netket

SPINS, DISORDER_SAMPLES, GOAL = 32, 64, 1e-3
PEER = {"samples": 768, "rate": 0.1, "iterations": 40, "clip": 20.0, "shift": 1e-3}
"""Of 17 settings, `VMC_SR` with momentum among them, NetKet reached the goal soonest with these."""
TRAINING = {"outer_steps": 60, "tasks": 2, "samples": 128, "validation_tasks": 4}
RUNS = {
    "learned, until each V-score is 0.002": {"initialization": "default", "quantum": {"tolerance": 2e-3}},
    "learned, 15 steps": {"initialization": "default", "steps": 15},
    "untrained, 22 steps": {"initialization": "auto", "steps": 22},
}
"""The first aims to bring every chain to the goal, as NetKet must. The others bring the mean there."""


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def our_average(settings):
    """Seconds from the first job to the results, and each one's relative error."""
    import metavmc

    store, problems = metavmc.LocalStore(), drawn(chain(SPINS), DISORDER_SAMPLES)
    job, began = {"seed": 0, "device": "cpu"}, time.perf_counter()
    if settings["initialization"] == "default":
        metavmc.run(job | {"kind": "meta_train", "ensemble": chain(SPINS)} | TRAINING, store=store)
    job |= {"kind": "fine_tune", "problems": problems} | settings
    results = metavmc.run(job, store=store).problems
    seconds = time.perf_counter() - began
    return seconds, [1 - found.value / chain_energy(p) for found, p in zip(results, problems, strict=True)]


def twice(settings):
    """The first run loads the compiled kernels, as a worker does once."""
    return our_average(settings)[0], *our_average(settings)


def netket_average(chains, samples, rate, iterations, clip, shift):
    """Seconds of compilation, and each chain's seconds and steps.

    NetKet is told the exact energy, and stops once it is there. The checks are off the clock.
    """
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr  # NetKet prints remarks, which would break the table.
    jax, nk = import_netket()
    import jax.numpy as jnp
    import optax

    @jax.tree_util.register_pytree_node_class
    class Chain(nk.operator.DiscreteJaxOperator):
        """Takes new couplings without compiling again."""

        dtype, is_hermitian, max_conn_size = jnp.float32, True, SPINS + 1

        def __init__(self, hilbert, couplings, fields):
            super().__init__(hilbert)
            self.couplings, self.fields = couplings, fields

        def get_conn_padded(self, spins):
            diagonal = (spins[..., 1:] * spins[..., :-1] * self.couplings).sum(-1, keepdims=True)
            flips = 1 - 2 * jnp.eye(SPINS + 1, SPINS, -1, spins.dtype)
            return spins[..., None, :] * flips, jnp.concatenate(
                [diagonal, jnp.broadcast_to(self.fields, spins.shape)], -1
            )

        def tree_flatten(self):
            return (self.couplings, self.fields), self.hilbert

        @classmethod
        def tree_unflatten(cls, hilbert, leaves):
            return cls(hilbert, *leaves)

    hilbert = nk.hilbert.Spin(0.5, SPINS)
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=samples, dtype=np.float32)
    model = nk.models.RBM(np.float32, use_hidden_bias=False, use_visible_bias=False)
    optimizer = optax.chain(optax.clip_by_global_norm(clip), optax.sgd(rate))
    gradients = partial(jax.scipy.sparse.linalg.cg, maxiter=iterations)
    solver = nk.optimizer.SR(nk.optimizer.qgt.QGTOnTheFly, gradients, diag_shift=shift)

    def solve(seed, couplings, fields, exact, most):
        began = time.perf_counter()
        hamiltonian = Chain(hilbert, jnp.asarray(couplings, jnp.float32), jnp.asarray(fields, jnp.float32))
        state = nk.vqs.MCState(sampler, model, n_samples=samples, n_discard_per_chain=0, seed=seed)
        driver = nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=solver)
        seconds = 0.0
        while driver.step_count < most:
            driver.run(5, out=None, show_progress=False)
            jax.block_until_ready(state.parameters)
            seconds += time.perf_counter() - began
            means = []
            while len(means) * samples < 4096 and (not means or 1 - np.mean(means) / exact < 3 * GOAL):
                state.reset()
                means.append(float(state.expect(hamiltonian).mean.real))
            if 1 - np.mean(means) / exact < GOAL:
                break
            began = time.perf_counter()
        return seconds, driver.step_count

    compilation = solve(0, *chains[0], 5)[0] - solve(0, *chains[0], 5)[0]
    return compilation, [solve(seed, *terms, 300) for seed, terms in enumerate(chains)]


def compare_averages(count):
    chains = [(*chain_terms(problem), chain_energy(problem)) for problem in drawn(chain(SPINS), count)]
    compilation, runs = apart(netket_average, chains, *PEER.values())
    seconds, steps = np.transpose(runs)
    peer = compilation + seconds.mean() * DISORDER_SAMPLES
    print(
        f"\nNetKet: {peer:.1f} s, of which {compilation:.1f} s compile; {steps.mean():.0f} steps a chain; "
        f"{np.sum(steps < 300)} of the {count} chains that it ran reached {GOAL:g}\n"
    )
    print("| Start | Seconds | Ratio | Both warm | Ratio | Mean error | Worst | Within the goal |")
    print("|---|---|---|---|---|---|---|---|")
    apart(our_average, RUNS["learned, 15 steps"])  # Fills the cache of compiled kernels on disk.
    for name, settings in RUNS.items():
        first, warm, errors = apart(twice, settings)
        print(
            f"| {name} | {first:.2f} | {peer / first:.0f}x | {warm:.2f} | "
            f"{(peer - compilation) / warm:.0f}x | {np.mean(errors):.1e} | {max(errors):.1e} | "
            f"{np.sum(np.less(errors, GOAL))} of {len(errors)} |"
        )


if __name__ == "__main__":
    compare_averages(4 if "--quick" in sys.argv else DISORDER_SAMPLES)
