"""Sweeps, local values and imaginary time under a Pauli Hamiltonian."""
