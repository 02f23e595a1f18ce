"""The file `samples.npz`. States stay packed until they are written, so they are in memory only once."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.systems import unpacked
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.sampling.averages import FinishedRun
from metavmc.engine.sampling.recording import Recording
from metavmc.spec.sampling import Sample, SampledProblem

_PIECE_BYTES = 2**18


def users_order(spec: Sample) -> NDArray[np.intp]:
    """For each of the user's betas, its place among the sorted ones."""
    return np.argsort(np.argsort(spec.betas or [0]))


def kept_samples(spec: Sample, recording: Recording, rng: Generator) -> Arrays:
    """One problem's draws, shaped (beta, chain, draw, ...) with the betas in the user's order."""
    system, draws, order = recording.system, recording.draws, users_order(spec)
    energies = draws.traces["energy"][order, : spec.chains, : draws.taken]
    samples = {"energies": np.add(energies, system.offset, order="C")}
    if (states := draws.states) is not None:
        samples["rows"] = np.empty((*energies.shape, states.shape[3]), states.dtype)
        for rows, index in zip(samples["rows"], order, strict=True):
            for chain, own in enumerate(rows):
                own[:] = system.rows(states[: draws.taken, index, chain // LANES, :, chain % LANES], rng)
    return samples


def _unpacked(rows: NDArray[Any], problem: SampledProblem) -> Iterator[NDArray[np.int8]]:
    """From the `System.rows` of one problem."""
    rows, stride = rows.reshape(-1, rows.shape[-1]), _PIECE_BYTES // problem.n + 1
    for first in range(0, len(rows), stride):
        states = unpacked(rows[first : first + stride], problem.n)
        yield states + states - 1 if problem.type == "ising" else states


def archive(spec: Sample, finished: Sequence[FinishedRun]) -> bytes:
    """A disorder average puts an axis for the problem before (beta, chain, draw)."""
    problems, samples = zip(*finished, strict=True)
    shape = (len(problems),) * bool(spec.problems) + samples[0]["energies"].shape
    with zipfile.ZipFile(file := io.BytesIO(), "w") as members:

        def write(name: str, dtype: str, shape: tuple[int, ...], pieces: Iterable[NDArray[Any]]) -> None:
            with members.open(f"{name}.npy", "w") as member:
                write_array_header_1_0(member, {"descr": dtype, "fortran_order": False, "shape": shape})
                for piece in pieces:
                    member.write(piece.data)

        if spec.betas:
            write("betas", "<f8", (len(spec.betas),), [np.array(spec.betas)])
        write("energies", "<f8", shape, (each["energies"] for each in samples))
        if "rows" in samples[0]:
            pieces = (piece for problem, each in finished for piece in _unpacked(each["rows"], problem))
            write("states", "|i1", (*shape, problems[0].n), pieces)
    return file.getvalue()
