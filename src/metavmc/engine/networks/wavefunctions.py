"""Every wavefunction that a job can tune."""

from metavmc.engine.networks.deep import Deep
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.projected import ProjectedRbm
from metavmc.engine.networks.wavefunction import Wavefunction

_ALL: list[type[Wavefunction]] = [
    Rbm,
    ProjectedRbm,
    Deep,
]
WAVEFUNCTIONS = {network.name: network for network in _ALL}
