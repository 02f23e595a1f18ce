"""A stretch of a run with its measurements: a window of the burn-in, or the draws that are kept."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import Pace, empty, fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.sampler import Sampler
from metavmc.engine.mcmc.systems import Snapshots, unpacked
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.free_energy import BennettSums

_CACHED_BYTES = 2**19
_DEVICE_BYTES = 2**26
"""Draws wait on a GPU until there are so many, since the host must wait for each batch."""
_ORIGINS = 4
"""The time correlation is averaged over this many starting points."""
_ANCHORS = ("overlap with a first fixed state", "overlap with a second fixed state")
OBSERVABLES = ("energy", "overlap", "memory", "magnetization", *_ANCHORS)


@dataclass
class RecordedDraws:
    """`count` draws, one every `thin` sweeps after `lead` more. Overlaps are held as agreement counts."""

    count: int
    thin: int
    lead: int
    references: Snapshots
    """The chains' states at an earlier time, against which `memory` is measured."""
    traces: Arrays
    """By rung, chain and draw. `memory` is the overlap with one's own past less that with another's."""
    states: Snapshots | None
    """By draw, if they are kept."""
    beginning: Snapshots
    """The chains' states when the recording began."""
    moved: Snapshots
    """Nonzero where a draw has differed from `beginning`."""
    origin: Snapshots
    """The draw from which the time correlation is being measured."""
    correlations: Reals
    origins: Reals
    """The sums of the time correlation by lag and rung, and the number of terms at each lag."""
    bennett: BennettSums | None
    swept: int = 0

    @property
    def taken(self) -> int:
        return max(0, self.swept - self.lead) // self.thin

    @property
    def sweeps(self) -> int:
        """The whole length."""
        return self.lead + self.count * self.thin

    def trimmed(self) -> "RecordedDraws":
        """Without the room for the draws to come."""
        traces = {name: trace[..., : self.taken] for name, trace in self.traces.items()}
        return replace(self, traces=traces, states=None if self.states is None else self.states[: self.taken])


def _lags(count: int) -> tuple[int, NDArray[np.int64]]:
    """The draws between two origins of the time correlation, and its lags."""
    period = max(2, count // _ORIGINS)
    return period, 2 ** np.arange((period - 1).bit_length())


def planned_draws(
    sampler: Sampler, betas: Reals, references: Snapshots, count: int, thin: int, lead: int, keep_states: bool
) -> RecordedDraws:
    """The empty record of `count` draws that begin now."""
    (system,), replicas = sampler.systems, sampler.replicas
    rungs, chains, lags = replicas.betas.searchsorted(betas), replicas.chains, len(_lags(count)[1])
    agreements = np.int16 if system.n < 2**15 else np.int32
    traces: Arrays = {
        "energy": np.empty((len(rungs), chains, 0)),
        "overlap": np.empty((len(rungs), chains // 2, 0), agreements),
        "memory": np.empty((len(rungs), 1, 0)),
    } | {name: np.empty((len(rungs), chains, 0), agreements) for name in ("magnetization", *_ANCHORS)}
    has_bennett = replicas.exchange and replicas.betas[0] == 0
    return RecordedDraws(
        count,
        thin,
        lead,
        references,
        traces,
        states=references[None][:0] if keep_states else None,
        beginning=system.snapshots(replicas.states[0][system.put(rungs)]),
        moved=np.zeros_like(references),
        origin=references.copy(),
        correlations=np.zeros((lags, len(rungs))),
        origins=np.zeros(lags),
        bennett=BennettSums.start(replicas.betas, chains, count) if has_bennett else None,
    )


def _lengthened(array: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    longer = np.empty((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    longer.swapaxes(0, axis)[: array.shape[axis]] = array.swapaxes(0, axis)
    return longer


class Recording:
    """Takes and measures the draws of one problem at the rungs of `betas`. Memory follows the draws alone."""

    def __init__(self, sampler: Sampler, betas: Reals, draws: RecordedDraws) -> None:
        (system,), replicas, references = sampler.systems, sampler.replicas, draws.references
        self.sampler, self.system, self.replicas, self.draws = sampler, system, replicas, draws
        self.rungs = rungs = replicas.betas.searchsorted(betas)
        draws.traces = {name: _lengthened(trace, 2, draws.count) for name, trace in draws.traces.items()}
        if draws.states is not None:
            draws.states = _lengthened(draws.states, 0, draws.count)
        backend, self._pace = system.backend, Pace(system.backend.device)
        on_device = min(_DEVICE_BYTES, backend.batch_bytes // 8) if backend.is_accelerator else 0
        self._batch_bytes = on_device or _CACHED_BYTES
        self._recorded = slice(None) if len(rungs) == len(replicas.betas) else system.put(rungs)
        uniform = system.states(np.full((LANES, system.n), system.values[0]))
        self._fixed = {"magnetization": system.snapshots(uniform)}
        for lane, name in enumerate(_ANCHORS):
            self._fixed[name] = np.broadcast_to(references[:, :1, :, lane, None], references.shape).copy()
        self._period, self.lags = _lags(draws.count)
        blocks = len(rungs) * replicas.chains // LANES
        self.draw_cost = draws.thin * sampler.cost + blocks * system.measure_cost + 2000

    def advance(self, budget: float) -> float:
        """Go on for about this much work, and give the work done."""
        sampler, draws = self.sampler, self.draws
        wait = draws.lead + (draws.taken + 1) * draws.thin - draws.swept
        if wait > (most := int(budget / sampler.cost) + 1):
            sampler.advance(most)
            self._pace.keep()
            draws.swept += most
            return most * sampler.cost
        count = min(draws.count - draws.taken, int(budget / self.draw_cost) + 1)
        draw_bytes = draws.references.nbytes + 8 * len(self.replicas.betas) * self.replicas.chains
        stride = max(1, self._batch_bytes // draw_bytes)
        for start in range(0, count, stride):
            self._take(min(stride, count - start))
        return float(count * self.draw_cost + (wait - draws.thin) * sampler.cost)

    def _take(self, count: int) -> None:
        """Take `count` draws. They are packed, and then measured, in batches that fit the cache."""
        system, replicas, draws, first = self.system, self.replicas, self.draws, self.draws.taken
        wait = draws.lead + (first + 1) * draws.thin - draws.swept
        batch = max(1, min(count, self._batch_bytes // (len(self.rungs) * replicas.states[0, 0].nbytes)))
        states = empty(replicas.states, (batch, 1, len(self.rungs), *replicas.states.shape[2:]), "int8")
        energies = empty(states, (count, 1, len(replicas.betas), replicas.chains), "float64")
        snapshots = np.empty((count, *draws.references.shape), draws.references.dtype)
        for start in range(0, count, batch):
            drawn, own = states[: count - start], slice(start, start + batch)
            self.sampler.draw(draws.thin if start else wait, draws.thin, self._recorded, drawn, energies[own])
            snapshots[own] = system.snapshots(drawn[:, 0])
            if self.sampler.energies is None:
                energies[own, :, self._recorded] = system.energies(drawn).reshape(*drawn.shape[:3], -1)
        self._measure(first, snapshots, fetch(energies)[:, 0])
        draws.swept = draws.lead + (first + count) * draws.thin

    def _measure(self, first: int, snapshots: Snapshots, energies: Reals) -> None:
        system, draws, count = self.system, self.draws, len(snapshots)

        def agreements(others: Snapshots, crossed: bool = False) -> NDArray[np.int32]:
            return system.agreements(snapshots, others, crossed).reshape(count, len(self.rungs), -1)

        memory = agreements(draws.references) - agreements(draws.references, crossed=True)
        measured: Arrays = {name: agreements(fixed) for name, fixed in self._fixed.items()} | {
            "energy": energies[:, self.rungs],
            "overlap": agreements(snapshots, crossed=True)[..., ::2],
            "memory": np.einsum("drc->dr", memory, dtype=float)[..., None],
        }
        for name, trace in draws.traces.items():
            trace[..., first : first + count] = measured[name].transpose(1, 2, 0)
        if draws.states is not None:
            draws.states[first : first + count] = snapshots
        draws.moved |= np.bitwise_or.reduce(snapshots ^ draws.beginning)
        ages = np.arange(first, first + count) % self._period
        for draw in np.flatnonzero(ages & (ages - 1) == 0):
            if (lag := int(ages[draw]).bit_length() - 1) < 0:
                draws.origin[:] = snapshots[draw]
            else:
                draws.correlations[lag] += system.agreements(snapshots[draw], draws.origin).mean((1, 2))
                draws.origins[lag] += 1
        if draws.bennett:
            draws.bennett.add(first, energies)

    def series(self, index: int) -> Arrays:
        """Each observable at the rung number `index` of `rungs`, shaped (chain, draw)."""
        return {name: trace[index, :, : self.draws.taken] for name, trace in self.draws.traces.items()}

    def stuck_pairs(self, index: int) -> int:
        """The successive chains that differ, in a way no symmetry explains, where neither has ever moved."""
        system = self.system
        values, moved = (
            unpacked(snapshots[index].swapaxes(1, 2), system.n).reshape(-1, system.n)
            for snapshots in (self.draws.beginning, self.draws.moved)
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
