"""A stretch of a run with its measurements: a window of the burn-in, or the draws that are kept."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import Pace, Placed, empty, fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.replicas import Sampler
from metavmc.engine.mcmc.systems import Snapshots, unpacked
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.free_energy import BennettSums

_CACHED_BYTES = 2**19
_DEVICE_BYTES = 2**26
"""Draws wait on a GPU until there are so many, since the host must wait for each batch."""
_ORIGINS = 4
"""The time correlation is averaged over this many starting points."""
_ANCHORS = ("overlap with a first fixed state", "overlap with a second fixed state")


class Recording:
    """Takes `draws` draws at the `rungs` of a sampler, one every `thin` sweeps after `lead` more.

    `references` are the chains' states at some earlier time. All overlaps are held as agreement counts.
    Memory follows the draws, never the sweeps.
    """

    def __init__(
        self,
        sampler: Sampler,
        rungs: NDArray[np.intp],
        references: Snapshots,
        draws: int,
        thin: int,
        lead: int = 0,
        keep_states: bool = False,
    ) -> None:
        self.sampler, self.rungs, self.references = sampler, rungs, references
        self.draws, self.thin, self.lead = draws, thin, lead
        self.swept, backend = 0, sampler.system.backend
        self._pace = Pace(backend.device)
        on_host = isinstance(sampler.states, np.ndarray)
        self._batch_bytes = _CACHED_BYTES if on_host else min(_DEVICE_BYTES, backend.batch_bytes // 8)
        self._recorded: Placed = slice(None) if len(rungs) == len(sampler.betas) else rungs
        if not on_host and len(rungs) < len(sampler.betas):
            self._recorded = sampler.system.put(rungs)
        system, groups = sampler.system, sampler.states.shape[1]
        self._chains = groups * LANES
        shape, counts = (len(rungs), self._chains, draws), np.int16 if system.n < 2**15 else np.int32
        self.traces: Arrays = {
            "energy": np.empty(shape),
            "overlap": np.empty((len(rungs), shape[1] // 2, draws), counts),
            "memory": np.empty((len(rungs), 1, draws)),
        } | {name: np.empty(shape, counts) for name in ("magnetization", *_ANCHORS)}
        """By rung, chain and draw. `memory` is the overlap with one's own past less that with another's."""
        self.kept = np.empty((draws if keep_states else 0, *references.shape), references.dtype)
        self._fixed = {
            "magnetization": system.snapshots(system.states(np.full((LANES, system.n), system.values[0])))
        }
        for lane, name in enumerate(_ANCHORS):
            self._fixed[name] = np.broadcast_to(references[:, :1, :, lane, None], references.shape).copy()
        self._period = max(2, draws // _ORIGINS)
        self.lags = 2 ** np.arange((self._period - 1).bit_length())
        self.sums: Arrays = {
            "beginning": system.snapshots(sampler.states[self._recorded]),
            "moved": np.zeros_like(references),
            "origin": references.copy(),
            "correlation": np.zeros((len(self.lags), len(rungs))),
            "origins": np.zeros(len(self.lags)),
        }
        self.bennett = None
        if sampler.tempering and sampler.betas[0] == 0:
            self.bennett = BennettSums(sampler.betas, shape[1], draws)
            self.sums |= self.bennett.arrays
        self.draw_cost = thin * sampler.cost + len(rungs) * groups * system.measure_cost + 2000

    @property
    def drawn(self) -> int:
        return max(0, self.swept - self.lead) // self.thin

    @property
    def sweeps(self) -> int:
        """The whole length."""
        return self.lead + self.draws * self.thin

    def advance(self, budget: float) -> float:
        """Go on for about this much work, and give the work done."""
        sampler, began = self.sampler, self.swept
        wait = self.lead + (self.drawn + 1) * self.thin - began
        if wait > (most := int(budget / sampler.cost) + 1):
            sampler.advance(most)
            self._pace.keep()
            self.swept += most
            return most * sampler.cost
        count = min(self.draws - self.drawn, int(budget / self.draw_cost) + 1)
        stride = max(1, self._batch_bytes // (self.references.nbytes + 8 * len(sampler.betas) * self._chains))
        for start in range(0, count, stride):
            self._take(min(stride, count - start))
        return float(count * self.draw_cost + (wait - self.thin) * sampler.cost)

    def _take(self, count: int) -> None:
        """So many draws. They are packed, and then measured, in batches that fit the cache."""
        sampler, first = self.sampler, self.drawn
        wait = self.lead + (first + 1) * self.thin - self.swept
        batch = max(1, min(count, self._batch_bytes // (len(self.rungs) * sampler.states[0].nbytes)))
        states = empty(sampler.states, (batch, len(self.rungs), *sampler.states.shape[1:]), "int8")
        energies = empty(states, (count, len(sampler.betas), self._chains), "float64")
        snapshots = np.empty((count, *self.references.shape), self.references.dtype)
        for start in range(0, count, batch):
            stop = min(start + batch, count)
            drawn, own = states[: stop - start], slice(start, stop)
            sampler.draw(self.thin if start else wait, self.thin, self._recorded, drawn, energies[own])
            self._compact(drawn, snapshots[own], energies[own])
        self._measure(first, snapshots, fetch(energies))
        self.swept = self.lead + (first + count) * self.thin

    def _compact(self, states: Placed, snapshots: Snapshots, energies: Placed) -> None:
        system = self.sampler.system
        snapshots[:] = system.snapshots(states)
        if self.sampler.energies is None:
            energies[:, self._recorded] = system.energies(states).reshape(*states.shape[:2], -1)

    def _measure(self, first: int, snapshots: Snapshots, energies: Reals) -> None:
        system, sums, count = self.sampler.system, self.sums, len(snapshots)

        def agreements(others: Snapshots, crossed: bool = False) -> NDArray[np.int32]:
            return system.agreements(snapshots, others, crossed).reshape(count, len(self.rungs), -1)

        memory = agreements(self.references) - agreements(self.references, crossed=True)
        measured: Arrays = {name: agreements(fixed) for name, fixed in self._fixed.items()} | {
            "energy": energies[:, self.rungs],
            "overlap": agreements(snapshots, crossed=True)[..., ::2],
            "memory": np.einsum("drc->dr", memory, dtype=float)[..., None],
        }
        for name, trace in self.traces.items():
            trace[..., first : first + count] = measured[name].transpose(1, 2, 0)
        if len(self.kept):
            self.kept[first : first + count] = snapshots
        sums["moved"] |= np.bitwise_or.reduce(snapshots ^ sums["beginning"])
        ages = np.arange(first, first + count) % self._period
        for draw in np.flatnonzero(ages & (ages - 1) == 0):
            if age := int(ages[draw]):
                sums["correlation"][age.bit_length() - 1] += system.agreements(
                    snapshots[draw], sums["origin"]
                ).mean((1, 2))
                sums["origins"][age.bit_length() - 1] += 1
            else:
                sums["origin"][:] = snapshots[draw]
        if self.bennett:
            self.bennett.add(first, energies)

    def series(self, index: int) -> Arrays:
        """Each observable at the rung number `index` of `rungs`, shaped (chain, draw)."""
        return {name: trace[index, :, : self.drawn] for name, trace in self.traces.items()}

    def stuck_pairs(self, index: int) -> int:
        """The successive chains that differ, in a way no symmetry explains, where neither has ever moved."""
        system = self.sampler.system
        values, moved = (
            unpacked(self.sums[name][index].swapaxes(1, 2), system.n).reshape(-1, system.n)
            for name in ("beginning", "moved")
        )
        still, stuck = (moved[:-1] | moved[1:]) == 0, 0
        for pair in np.flatnonzero(still.any(1)):
            first, second = values[pair : pair + 2, still[pair]]
            if system.symmetric:
                matches = np.unique(first.astype(np.int16) << 8 | second)
                stuck += not len(matches) == len(set(matches >> 8)) == len(set(matches & 255))
            else:
                stuck += bool((first != second).any())
        return stuck

    def state(self) -> Arrays:
        traces = {name: trace[..., : self.drawn] for name, trace in self.traces.items()}
        given = {"references": self.references, "swept": np.array([self.swept])}
        return traces | self.sums | given | {"kept": self.kept[: self.drawn]}

    def restore(self, state: Arrays) -> None:
        self.swept = int(state["swept"][0])
        self.kept[: self.drawn] = state["kept"]
        for name, array in (self.traces | self.sums).items():
            array[..., : state[name].shape[-1]] = state[name]
