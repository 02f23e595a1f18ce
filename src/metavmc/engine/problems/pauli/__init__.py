"""Pauli Hamiltonians: their working bases, matrix elements, symmetries and exact ground states."""
