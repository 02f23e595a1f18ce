"""Ground states of Pauli Hamiltonians: competing networks, their chains, measurements and verdict."""
