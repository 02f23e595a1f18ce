"""Tune a Heisenberg ring here, load the network into NetKet, and measure its energy there."""

import netket as nk
import numpy as np
import safetensors.numpy

import metavmc


def to_netket(weights: bytes, index: int = 0) -> nk.vqs.MCState:
    """A state from the artifact `weights.safetensors`. Tune it with `quantum.basis` set to "z"."""
    prefix = f"{index}/"
    tensors = {
        name.removeprefix(prefix): tensor
        for name, tensor in safetensors.numpy.load(weights).items()
        if name.startswith(prefix)
    }
    if "axes" in tensors or "parity" in tensors:
        raise ValueError("this state has rotated spins or a fixed parity, which NetKet's spin space lacks")
    weight, visible_bias, hidden_bias = (
        tensors[name].astype(complex) + 1j * tensors.get(f"{name}_imag", 0)
        for name in ("weight", "visible_bias", "hidden_bias")
    )
    n, hidden = weight.shape
    if "magnetization" in tensors:
        hilbert = nk.hilbert.Spin(0.5, n, total_sz=tensors["magnetization"].item() / 2)
        sampler = nk.sampler.MetropolisExchange(hilbert, graph=nk.graph.Chain(n), d_max=n, n_chains=256)
    else:
        sampler = nk.sampler.MetropolisLocal(nk.hilbert.Spin(0.5, n), n_chains=256)
    # NetKet rounds alpha * n down.
    state = nk.vqs.MCState(
        sampler, nk.models.RBM(alpha=(hidden + 0.5) / n, param_dtype=complex), n_samples=8192
    )
    state.parameters = {"Dense": {"kernel": weight, "bias": hidden_bias}, "visible_bias": visible_bias}
    return state


if __name__ == "__main__":
    store = metavmc.LocalStore()
    ring = {"ensemble": {"type": "heisenberg", "shape": [10]}}
    result = metavmc.run({"kind": "fine_tune", "problems": [ring], "quantum": {"basis": "z"}}, store=store)
    state = to_netket(store.artifact(result.job_id, "weights.safetensors"))
    hamiltonian = nk.operator.Heisenberg(state.hilbert, nk.graph.Chain(10), sign_rule=False)
    print("metavmc:", result.problems[0].variational)
    print("NetKet: ", np.real(state.expect(hamiltonian).mean))
