"""Assessing a recording: the evidence at each temperature, the verdict on it, and the results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metavmc.engine.sampling.measurement import TemperatureResult, measure
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.verdict import DrawEvidence, judge
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Sample


def _independent_starts(spec: Sample) -> int:
    """How many chains start from states that the job drew independently."""
    if isinstance(spec.initial_states, list):
        return spec.width - len(spec.initial_states)
    return 0 if spec.initial_states == "planted" else spec.width


def _remedy(spec: Sample, tempering: bool) -> str:
    is_auto = spec.thin == spec.burn_in == "auto"
    longer = "Raise effort" if is_auto else "Raise thin and burn_in (or leave both out)"
    if not tempering and not spec.state:
        return f"{longer}, or use method parallel_tempering."
    return f"{longer}, or set ladder to auto." if spec.ladder == "betas" else f"{longer}."


def evidence_at(spec: Sample, recording: Recording, index: int, chains: int) -> DrawEvidence:
    """From the first `chains` chains, at the rung number `index` of the recording."""
    system, replicas, rung = recording.system, recording.replicas, recording.rungs[index]
    series, trips = recording.series(index), replicas.round_trips()
    memory = series.pop("memory")
    series = {name: values if name == "overlap" else values[:chains] for name, values in series.items()}
    if system.resolution:  # Equal energies must tie, whatever the order of their terms.
        series["energy"] = np.rint((series["energy"] - series["energy"][0, 0]) / system.resolution)
    return DrawEvidence(
        system,
        None if spec.state else float(replicas.betas[rung]),
        series,
        memory,
        recording.stuck_pairs(index),
        _independent_starts(spec),
        None if trips is None or rung == 0 else float(trips[0, rung]),
        _remedy(spec, trips is not None),
    )


def _missed_shift(recording: Recording, index: int, known: Sequence[float]) -> float:
    """How far the known states that no draw reached would move the mean energy, in standard deviations.

    Such a state weighs `exp(-beta (E - E0))` times as much as the lowest one, whose share the draws show.
    That says nothing where the draws never reach the lowest known energy.
    """
    energies, slack = recording.series(index)["energy"].ravel(), 10 * recording.system.resolution
    if not known or not np.ptp(energies) or (lowest := energies.min()) > min(known) + slack:
        return 0.0
    missed = np.unique([energy for energy in known if np.abs(energies - energy).min() > slack])
    beta = recording.replicas.betas[recording.rungs[index]]
    weights = np.mean(energies <= lowest + slack) * np.exp(-beta * (missed - lowest))
    return float(weights @ np.abs(missed - energies.mean()) / energies.std())


def assess(
    spec: Sample,
    recording: Recording,
    unsettled: dict[int, int],
    networks: Sequence[NetworkReport],
    known: Sequence[float],
) -> list[TemperatureResult]:
    """Hottest first. `unsettled` has the sweeps for which the burn-in failed to settle at a temperature.

    `known` has the energies of some states that exist.
    """
    results = []
    for index in range(len(recording.rungs)):
        evidence = replace(
            evidence_at(spec, recording, index, spec.chains),
            unsettled=unsettled.get(index, 0) / recording.draws.thin,
            network=networks[index] if networks else None,
            missed_shift=0.0 if spec.state else _missed_shift(recording, index, known),
        )
        failures = judge(evidence)
        if not failures and spec.chains < spec.width:  # A few chains can share one trap.
            failures = judge(evidence_at(spec, recording, index, spec.width))
        results.append(measure(recording, index, evidence, failures))
    return results
