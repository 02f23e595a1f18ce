"""The deep wavefunction, for the chains of many Hamiltonians at once."""
