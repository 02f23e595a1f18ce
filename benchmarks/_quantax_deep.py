"""The peer of `quantum_families`. This runs in a Python that has Quantax, and need not have metavmc."""

import sys
import time

import numpy as np

SIDE, SAMPLES = 6, 256


def quantax(file):
    """A step on J1-J2 with our own network, whose stored tensors are in `file`, and as many proposals."""
    import equinox as eqx
    import jax.numpy as jnp
    import quantax as qtx

    tensors = {name.removeprefix("deep."): array for name, array in np.load(file).items()}
    graph = {name.removeprefix("graph."): array for name, array in tensors.items() if "graph." in name}

    def activation(x):
        t = jnp.clip(x / 1.5, -1, 1)
        return x * (0.5 + t * (0.75 - 0.25 * t * t))

    class Deep(eqx.Module):
        weights: dict

        def __call__(self, spins):
            w, s = self.weights, spins.astype(jnp.float32)
            sums = jnp.einsum("ik,ikf->if", s[graph["partners"]], graph["pairs"])
            x = graph["sites"] @ w["sites"] + (s[:, None] * sums) @ w["pairs"]
            signs = jnp.where(np.arange(x.shape[1]) % 2, s[:, None], 1)
            for send, gates, bias, mix in zip(w["send"], w["gates"], w["biases"], w["mix"], strict=True):
                sent = (signs * (activation(x) @ send))[graph["neighbours"]]
                x += activation(signs * (sent * (graph["links"] @ gates)).sum(1) + bias) @ mix
            real, imaginary = x @ w["head"] * 2 / x.shape[1] + w["head_bias"][:, None]
            bias = w["head_bias"][0] + 1j * w["head_bias"][1]
            return jnp.prod(jnp.cosh(real + 1j * imaginary) / jnp.cosh(bias))

    qtx.set_default_dtype(jnp.complex64)
    qtx.sites.Square(SIDE, Nparticles=(18, 18))
    hamiltonian = qtx.operator.Heisenberg(J=[1, 0.5], n_neighbor=[1, 2], msr=True)
    names = "sites", "pairs", "send", "gates", "biases", "mix", "head", "head_bias"
    state = qtx.state.Variational(Deep({k: jnp.array(tensors[k]) for k in names}), max_parallel=1024)
    sampler = qtx.sampler.SpinExchange(state, SAMPLES, thermal_steps=18, sweep_steps=18, n_neighbor=[1, 2])
    optimizer = qtx.optimizer.SPRING(state, hamiltonian)
    for _ in range(4):  # The first ones compile.
        began = time.process_time()
        move = optimizer.get_step(sampler.sweep())
        state.update(move * min(0.01, 0.1 / float(jnp.linalg.norm(move))))
        print(f"{state.nparams} weights, a step in {time.process_time() - began:.2f} s", flush=True)


if __name__ == "__main__":
    quantax(sys.argv[1])
