"""One SGD step on Max-Cut beside NetKet: an RBM with n hidden units, 128 chains and one sweep a step.

Both sides use every core, float32, the same graphs and the same rate, and leave compilation out. Our time
is that of a whole job through `metavmc.run`, set-up and final measurement included, over its steps.
NetKet gets one chain a sample, no discards, and a diagonal operator, which is its fastest form here.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

SAMPLES, STEPS, BATCH = 128, 300, 32
PEER_GRAPHS = {50: 8, 200: 2}


def graphs(n, count):
    return [np.argwhere(np.triu(np.random.default_rng([n, k]).random((n, n)) < 0.5, 1)) for k in range(count)]


def ours(n, count):
    """Seconds a step and graph, each graph's mean cut, the rate in NetKet's units, and peak bytes."""
    import metavmc
    from metavmc.engine.vmc.optimizers import learning_rate
    from metavmc.spec.optimizers import Sgd
    from metavmc.spec.problems import MaxCut

    problems = [MaxCut(n=n, edges=edges.tolist()) for edges in graphs(n, count)]
    job = {"kind": "fine_tune", "problems": problems, "initialization": "random", "hidden": n, "seed": 0}
    job |= {
        "samples": SAMPLES,
        "optimizer": {"type": "sgd"},
        "refine": False,
        "bound": False,
        "device": "cpu",
    }
    metavmc.run(job | {"steps": 2})
    times = []
    for _ in range(3):
        began = time.perf_counter()
        result = metavmc.run(job | {"steps": STEPS})
        times.append(time.perf_counter() - began)
    cuts = [problem.variational.mean for problem in result.problems]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return min(times) / STEPS / count, cuts, learning_rate(Sgd(), n), peak


def netket(n, rate):
    """The best seconds a step over the graphs, and each graph's mean cut."""
    import jax
    import jax.numpy as jnp
    import netket as nk

    @jax.tree_util.register_pytree_node_class
    class Diagonal(nk.operator.DiscreteJaxOperator):
        dtype, is_hermitian, max_conn_size = jnp.float32, True, 1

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

    times, cuts, hilbert = [], [], nk.hilbert.Spin(0.5, n)
    for seed, edges in enumerate(graphs(n, PEER_GRAPHS[n])):
        couplings, scale = np.zeros((n, n), np.float32), np.sqrt(2 * len(edges) / n)
        couplings[*edges.T] = 1 / scale
        sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=SAMPLES, sweep_size=n, dtype=jnp.float32)
        model = nk.models.RBM(alpha=1, param_dtype=jnp.float32)
        state = nk.vqs.MCState(sampler, model, n_samples=SAMPLES, n_discard_per_chain=0, seed=seed)
        hamiltonian = Diagonal(hilbert, jnp.asarray(couplings))
        driver = nk.driver.VMC(hamiltonian, nk.optimizer.Sgd(rate), variational_state=state)
        driver.run(3, out=None, show_progress=False)
        jax.block_until_ready(state.parameters)
        began = time.perf_counter()
        driver.run(STEPS - 3, out=None, show_progress=False)
        jax.block_until_ready(state.parameters)
        times.append((time.perf_counter() - began) / (STEPS - 3))
        cuts.append((len(edges) - scale * float(state.expect(hamiltonian).mean.real)) / 2)
    return min(times), cuts


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    print("| n | Graphs | ms a step and graph | NetKet | Ratio | Peak memory | Mean cut | NetKet |")
    print("|---|---|---|---|---|---|---|---|")
    for n, compared in PEER_GRAPHS.items():
        runs = {count: apart(ours, n, count) for count in (BATCH, 1)}
        peer, peer_cuts = apart(netket, n, runs[1][2])
        for count, (seconds, cuts, _, peak) in runs.items():
            shared = min(count, compared)
            print(
                f"| {n} | {count} | {seconds * 1e3:.3f} | {peer * 1e3:.2f} | {peer / seconds:.0f}x | "
                f"{peak / 1e6:.0f} MB | {np.mean(cuts[:shared]):.1f} | {np.mean(peer_cuts[:shared]):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
