"""Ground states of Pauli Hamiltonians: bases, symmetries, networks and measurements."""
