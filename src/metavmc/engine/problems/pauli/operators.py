"""Pauli operators as matrix elements between the spin states of a working basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.placing import with_room
from metavmc.spec.terms import Terms

Frames = NDArray[np.float64]
"""(site, user's axis, working axis): each site's Pauli matrices as combinations of the working ones."""

NEGLIGIBLE = 1e-9
"""Rotations leave rounding where terms cancel. Below this share of the largest term, nothing is left."""


def letters(frames: Frames) -> tuple[NDArray[np.float64], NDArray[np.complex128]]:
    """`<+|A|+>` and `<+|A|->` of the matrix with each index `3 * site + axis`."""
    x, y, z = frames.reshape(-1, 3).T
    return z, x - 1j * y


@dataclass(frozen=True)
class Operators:
    """A row `(first, second, relation, one, other, slot)` with the amplitude x + iy adds

        <s|A_slot|s'> = (x + i y s_first) s_one s_other

    where s' is s with `first` and `second` flipped. A relation other than 0 must equal `s_first s_second`.
    Sites count from 1, and site 0 is a constant +1 that never flips. Rows are sorted and distinct.
    """

    entries: NDArray[np.int32]
    amplitudes: NDArray[np.complex128]

    @classmethod
    def of(cls, frames: Frames, terms: Terms, slots: NDArray[Any] | int = 0) -> "Operators":
        """`slots` says to which operator each of the terms belongs."""
        keeps, flips = letters(frames)
        paired = terms.rows != terms.cols
        i, k, none = terms.rows // 3 + 1, (terms.cols // 3 + 1) * paired, np.zeros_like(terms.rows)
        keep_i, flip_i = keeps[terms.rows] * terms.values, flips[terms.rows] * terms.values
        keep_k, flip_k = np.where(paired, keeps[terms.cols], 1), flips[terms.cols] * paired
        slot = none + slots
        table = np.array(
            [
                (none, none, none, i, k, slot),
                (i, none, none, k, none, slot),
                (k, none, none, i, none, slot),
                (i, k, none + 1, none, none, slot),
                (i, k, none - 1, none, none, slot),
            ],
            np.int32,
        )
        products = np.array(
            [keep_i * keep_k, flip_i * keep_k, keep_i * flip_k, flip_i * flip_k, flip_i * flip_k.conj()]
        )
        return cls.merged(table.transpose(0, 2, 1)[products != 0], products[products != 0])

    @classmethod
    def merged(cls, entries: NDArray[np.int32], amplitudes: NDArray[np.complex128]) -> "Operators":
        if not len(entries):
            return cls(entries, amplitudes)
        order = np.lexsort(entries.T[::-1])
        entries = entries[order]
        firsts = np.flatnonzero(np.append(True, (entries[1:] != entries[:-1]).any(1)))
        sums = np.add.reduceat(amplitudes[order], firsts)
        kept = np.abs(sums) > NEGLIGIBLE * np.abs(amplitudes).max()
        return cls(entries[firsts[kept]], sums[kept])

    def where(self, kept: NDArray[np.bool_]) -> "Operators":
        return Operators(self.entries[kept], self.amplitudes[kept])

    @property
    def diagonal(self) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = self.entries[:, 0] == 0
        return mask

    @property
    def single_flips(self) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = ~self.diagonal & (self.entries[:, 1] == 0)
        return mask

    @property
    def relations(self) -> NDArray[np.int32]:
        return self.entries[:, 2]

    @cached_property
    def moves(self) -> NDArray[np.int32]:
        """The distinct `(first, second, relation)` off the diagonal."""
        moves = self.entries[~self.diagonal, :3]
        return np.asarray(moves[np.diff(moves, axis=0, prepend=0).any(1)])

    @cached_property
    def move_numbers(self) -> NDArray[np.int64]:
        """For each row, the place of its move in `moves`, counted from 1. It is 0 on the diagonal."""
        return np.asarray(np.diff(self.entries[:, :3], axis=0, prepend=0).any(1).cumsum())

    def permuted(self, permutation: NDArray[np.intp]) -> "Operators":
        """With each site renamed. The rows are not sorted, so they are only fit for `merged`."""
        moved = self.entries.copy()
        moved[:, [0, 1, 3, 4]] = permutation[moved[:, [0, 1, 3, 4]]]
        for low, high in ((3, 4), (0, 1)):
            swapped = (moved[:, low] > moved[:, high]) & (moved[:, high] > 0)
            moved[swapped, low], moved[swapped, high] = moved[swapped, high], moved[swapped, low]
        reversed_ = swapped & (self.relations < 0)
        return Operators(moved, np.where(reversed_, self.amplitudes.conj(), self.amplitudes))

    @property
    def pulls(self) -> "Operators":
        """The elements off the diagonal that do not depend on spins which stay."""
        return self.where(~self.diagonal & (self.entries[:, 3] == 0))

    @cached_property
    def is_sign_free(self) -> bool:
        """No element off the diagonal is positive or complex, so a ground state has no signs."""
        moving = self.where(~self.diagonal)
        slack = NEGLIGIBLE * np.abs(moving.amplitudes).max(initial=0)
        worst = np.where(moving.entries[:, 3] > 0, np.abs(moving.amplitudes), moving.amplitudes.real)
        singles = np.bincount(moving.entries[:, 0], worst * moving.single_flips)
        excess = np.concatenate([singles, worst[~moving.single_flips], np.abs(moving.amplitudes.imag)])
        return bool(np.all(excess <= slack))


def stacked(operators: Sequence[Operators], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The `starts`, `entries` and `amplitudes` of the kernels."""
    starts = np.cumsum([0, *(len(each.entries) for each in operators)])
    entries = np.concatenate([each.entries for each in operators])
    amplitudes = np.concatenate([each.amplitudes for each in operators], dtype=np.complex64)
    pairs = amplitudes.view(np.float32).reshape(-1, 2)
    return torch.from_numpy(starts).to(device), with_room(entries, device), with_room(pairs, device)
