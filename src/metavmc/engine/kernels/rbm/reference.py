"""The reference RBM kernels, in plain torch, for any device.

All backends share these signatures and shapes. With N sites, M units and C chains, padding included:

- `parameters` (task, N, M): row 0 holds the hidden biases, column 0 the visible biases, the rest weights.
- `spins` (task, N, C): row 0 is +1, and padding is 0.
- `features` (task, M, C): row 0 is 1, and row j is tanh of hidden unit j's input.
- `sizes` (task, 2): the sites and units in use, row 0 and column 0 included.
"""

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.streams import random_bits, substream


def _log_psi(inputs: Tensor) -> Tensor:
    hidden = inputs[:, 1:]
    return inputs[:, 0] + torch.logaddexp(hidden, -hidden).sum(1)


def sweep(
    parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
) -> Tensor:
    """Advance `spins` in place by the heat-bath sweeps `first` to `first + count`; give their features.

    A sweep offers to flip all spins at once, then each in turn.
    """
    _, sites, chains = spins.shape
    counters = torch.arange(chains, device=spins.device)
    weights = parameters.double()
    inputs = weights.mT @ spins.double()
    log_psi = _log_psi(inputs)
    for index in range(count):
        key = substream(keys, first + index)[:, None]
        for site in range(min(sites, int(sizes[:, 0].max()))):
            change = 2 * weights[:, site, :, None] * spins[:, site, None]
            proposed = change - inputs if site == 0 else inputs - change
            proposed_log_psi = _log_psi(proposed)
            uniform = ((random_bits(key, site * chains + counters) >> 9) + 0.5) * 2.0**-23
            flip = uniform < torch.sigmoid(2 * (proposed_log_psi - log_psi))
            inputs = torch.where(flip[:, None], proposed, inputs)
            log_psi = torch.where(flip, proposed_log_psi, log_psi)
            spins[:, slice(1, None) if site == 0 else slice(site, site + 1)] *= 1 - 2 * flip[:, None]
    features = inputs.tanh().to(spins.dtype)
    features[:, 0] = 1
    return features


def energies(starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor:
    """`sum J_ij s_i s_j` (task, C), from the tasks' upper triangles as one block diagonal CSR matrix."""
    flat = spins.flatten(0, 1)
    fields = torch.nn.functional.embedding_bag(
        cols.long(), flat, starts, mode="sum", per_sample_weights=couplings, include_last_offset=True
    )
    return (fields * flat).view_as(spins).sum(1)


def correlate(sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    """`sum_c weights_c spins_ic features_jc` (task, N, M): a weighted sum of `grad log psi`."""
    return spins @ (features * weights[:, None]).mT


def project(direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """How each sample's log psi (task, C) and real features change along a direction of the parameters."""
    inputs = direction.mT @ spins
    return (inputs * features).sum(1), inputs * (1 - features.square())
