"""What each type of problem is called in a summary."""

from typing import NamedTuple


class ProblemType(NamedTuple):
    title: str
    objective: str
    energy: str = ""
    """What a sampling job takes for the energy."""


TYPES = {
    "maxcut": ProblemType("Max-Cut", "Cut", "The energy is minus the cut."),
    "qubo": ProblemType("QUBO", "Objective", "The energy is the objective, negated if that is maximised."),
    "ising": ProblemType("Ising", "Energy", "The energy is ΣJss + Σhs."),
    "coloring": ProblemType("Colouring", "Conflicts", "The energy counts the conflicts."),
    "pauli": ProblemType("Quantum", "Energy"),
}
