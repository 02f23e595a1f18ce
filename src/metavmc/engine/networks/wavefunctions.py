"""Every wavefunction that a job can tune."""

from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.wavefunction import Wavefunction

WAVEFUNCTIONS: dict[str, type[Wavefunction]] = {network.name: network for network in [Rbm]}
