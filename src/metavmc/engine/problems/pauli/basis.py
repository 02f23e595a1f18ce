"""The choice of a working basis, site by site, in which a ground state has no signs if that can be found.

A few candidates fix each site's z axis. A rotation about that axis then makes the strongest elements off
the diagonal negative. On a bipartite antiferromagnet, that is Marshall's rule.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.problems.pauli.operators import Frames, Operators
from metavmc.spec.terms import Terms

Angles = NDArray[np.float64]


@dataclass(frozen=True)
class Basis:
    axes: Frames
    angles: Angles
    """The further rotation of each site about its z axis."""

    @cached_property
    def frames(self) -> Frames:
        flips = (self.axes[:, :, 0] - 1j * self.axes[:, :, 1]) * np.exp(1j * self.angles)[:, None]
        turned = np.stack([flips.real, -flips.imag, self.axes[:, :, 2]], 2)
        return np.where(np.abs(turned) < 1e-12, 0, turned)


def choose_basis(n: int, terms: Terms, along_z: bool = False) -> tuple[Basis, Operators]:
    """No signs matter most, then a conserved magnetisation, then having no terms that flip two spins.

    Where signs stay, nothing is rotated about z: that could hide a symmetry, and a complex network can do it.
    """
    best = None
    for axes in _candidates(n, terms):
        basis, operators = Basis(axes, np.zeros(n)), Operators.of(axes, terms)
        if not operators.is_sign_free:
            turned = Basis(axes, tree_angles(n, operators.pulls))
            if (elements := Operators.of(turned.frames, terms)).is_sign_free:
                basis, operators = turned, elements
        unconserved = bool(operators.single_flips.any() or (operators.relations > 0).any())
        faults = not operators.is_sign_free, unconserved and bool(operators.relations.any())
        if best is None or faults < best[0]:
            best = faults, basis, operators
        if along_z or not any(faults):
            break
    assert best is not None
    return best[1:]


def _candidates(n: int, terms: Terms) -> Iterator[Frames]:
    """The user's axes in turn; then the axes of the fields, of all couplings, and of each site's own."""
    for shift in range(3):
        yield np.tile(np.roll(np.eye(3), -shift, 1), (n, 1, 1))
    paired = terms.rows != terms.cols
    fields = np.bincount(terms.rows, terms.values * ~paired, 3 * n).reshape(n, 3)
    rows, cols, values = terms.rows[paired], terms.cols[paired], terms.values[paired]
    bonds, positions = np.unique(rows // 3 * n + cols // 3, return_inverse=True)
    matrices, weights = np.zeros((len(bonds), 3, 3)), np.zeros((n, 3, 3))
    matrices[positions, rows % 3, cols % 3] = values
    np.add.at(weights, bonds // n, matrices @ matrices.mT)
    np.add.at(weights, bonds % n, matrices.mT @ matrices)
    for tensor in (fields.T @ fields, weights.sum(0), weights):
        axes = np.linalg.eigh(tensor).eigenvectors
        axes[..., 0] *= np.linalg.det(axes)[..., None]  # A reflection is no change of basis.
        yield np.broadcast_to(axes, (n, 3, 3))
        yield np.broadcast_to(np.roll(axes, -1, -1), (n, 3, 3))


def tree_angles(n: int, moves: Operators) -> Angles:
    """Rotations that make the elements along a spanning tree of the strongest ones negative.

    The angles multiply an element by `exp(i (angle_first + relation * angle_second))`.
    """
    first, second, relations = moves.entries[:, :3].T
    relations, wanted = np.where(second == 0, 1, relations), np.pi - np.angle(moves.amplitudes)
    links: list[list[tuple[float, int, int, int, float]]] = [[] for _ in range(n + 1)]
    columns = (np.abs(moves.amplitudes), first, second, relations, wanted)
    for size, i, k, relation, angle in zip(*(column.tolist() for column in columns), strict=True):
        links[i].append((-size, k, i, relation, relation * angle))
        links[k].append((-size, i, k, relation, angle))
    angles, roots, senses = np.zeros(n + 1), np.full(n + 1, -1), np.zeros(n + 1, int)
    for root in range(n + 1):
        if roots[root] >= 0:
            continue
        roots[root], senses[root], frontier = root, root > 0, sorted(links[root])
        while frontier:
            _, site, known, relation, angle = heapq.heappop(frontier)
            if roots[site] < 0:
                roots[site], senses[site] = root, -relation * senses[known]
                angles[site] = angle - relation * angles[known]
                for link in links[site]:
                    heapq.heappush(frontier, link)
    # A tree that no field pins can still turn as a whole, which changes some of the other elements.
    turned = moves.amplitudes * np.exp(1j * (angles[first] + relations * angles[second]))
    change, pull = senses[first] + relations * senses[second], np.zeros(n + 1, complex)
    np.add.at(pull, roots[first], np.where(change > 0, turned, turned.conj()) * (change != 0))
    turns = np.where(pull != 0, np.pi - np.angle(pull), 0) / 2
    return np.asarray(np.angle(np.exp(1j * (angles + senses * turns[roots])[1:])))
