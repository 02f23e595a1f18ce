"""What a move is, and how moves are put together."""

from collections.abc import Sequence
from typing import Protocol


class Move(Protocol):
    """Changes replicas in place, and leaves the Boltzmann distribution of each rung as it is.

    It is built for one set of `Replicas` and their betas, and keeps in them all that it must remember.
    """

    cost: float
    """The work of one step of all replicas, in the nanoseconds of `System`."""

    def apply(self, steps: range, threads: int) -> None:
        """Make these steps. The states must depend neither on the threads nor on how a run is cut up."""


class Cycle:
    """One step applies each of the moves in turn, `repeats` times over."""

    def __init__(self, moves: Sequence[Move], repeats: int = 1) -> None:
        self._moves, self._repeats = moves, repeats
        self.cost = repeats * sum(move.cost for move in moves)

    def apply(self, steps: range, threads: int) -> None:
        steps = range(steps.start * self._repeats, steps.stop * self._repeats)
        if len(self._moves) == 1:
            self._moves[0].apply(steps, threads)
            return
        for step in steps:
            for move in self._moves:
                move.apply(range(step, step + 1), threads)
