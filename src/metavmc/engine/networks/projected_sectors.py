"""The symmetry sectors in which a projected network should look for the ground state.

Without signs, the ground state is positive, and so fully symmetric. With them, a guess at the signs is a
product state, and an ordered magnet's lowest levels lie in the sectors where that state has its weight.
A magnet without order gives no such hint, so more sectors compete.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.characters import Character

_STATES = 256
_EMPTY = 1e-9
"""A weight that is only rounding."""
_SUITED, _MOST_SUITED = 0.25, 2
"""A guess suits the sectors with this share of its largest weight."""
_MOST_BLIND = 12


class Symmetry(NamedTuple):
    character: Character
    flip: int
    """What flipping all spins multiplies psi by, or 0 if that is no symmetry."""


def likely_symmetries(network: Wavefunction) -> list[Symmetry]:
    """The sectors that the network's guess suits, or without one a few. The likeliest comes first."""
    model, rng = network.model, np.random.default_rng(0)
    if not network.symmetric:
        return [Symmetry(Character.trivial(np.arange(model.n + 1)[None]), 0)]
    has_flip = network.keeps_mirror and model.is_flip_symmetric
    if model.operators.is_sign_free:
        return [Symmetry(Character.trivial(model.symmetries), int(has_flip))]
    # A singlet has this parity, as has a chain or lattice with Marshall's signs.
    likelier = (-1) ** (model.n // 2) if network.sector == 0 else 1
    flips, spins = (
        (likelier, -likelier) if has_flip else (0,),
        network.random_states(_STATES, rng).double().numpy(),
    )
    sectors = [Symmetry(character, flip) for flip in flips for character in model.characters]
    # In an empty sector, psi would be nothing but rounding.
    sectors = list(compress(sectors, _weights(sectors, rng.uniform(0, np.pi, model.n), spins) > _EMPTY))
    if network.phases is None:
        return sectors[:_MOST_BLIND]
    weights = _weights(sectors, network.phases, spins).round(6)
    order = np.argsort(-weights, stable=True)
    suited = [sectors[number] for number in order if weights[number] >= _SUITED * weights.max()]
    return ([each for each in suited if each.flip == flips[0]] or suited)[:_MOST_SUITED]


def _weights(
    sectors: list[Symmetry], phases: NDArray[np.float64], spins: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The share of `exp(i phases @ spins)` in each sector."""
    weights = []
    for character, flip in sectors:
        terms = np.exp(1j * (spins @ phases[np.argsort(character.group[:, 1:], 1)].T))
        terms = (terms + flip * terms.conj()) / (1 + abs(flip))
        weights.append(np.square(np.abs((terms * character.values).mean(1))).mean())
    return np.array(weights)
