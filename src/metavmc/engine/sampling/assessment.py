"""Assessing a recording: the evidence at each temperature, the verdict on it, and the results."""

import numpy as np

from metavmc.engine.sampling import measurement
from metavmc.engine.sampling.recording import Recording
from metavmc.engine.sampling.starts import own_starts
from metavmc.engine.sampling.verdict import DrawEvidence, Failure, judge
from metavmc.spec.sampling import Sample


def evidence_at(
    spec: Sample, recording: Recording, index: int, chains: int, unsettled: int = 0
) -> DrawEvidence:
    """From the first `chains` chains, at the rung number `index` of the recording."""
    sampler, rung, series = recording.sampler, recording.rungs[index], recording.series(index)
    system, trips = sampler.system, sampler.round_trips()
    memory = series.pop("memory")
    series = {name: values if name == "overlap" else values[:chains] for name, values in series.items()}
    if system.resolution:  # Equal energies must tie, whatever the order of their terms.
        series["energy"] = np.rint((series["energy"] - series["energy"][0, 0]) / system.resolution)
    longer = (
        "Raise effort"
        if spec.thin == spec.burn_in == "auto"
        else "Raise thin and burn_in (or leave both out)"
    )
    if not sampler.tempering and not spec.state:
        longer += ", or use method parallel_tempering"
    elif spec.ladder == "betas":
        longer += ", or set ladder to auto"
    return DrawEvidence(
        system,
        None if spec.state else float(sampler.betas[rung]),
        series,
        memory,
        recording.stuck_pairs(index),
        unsettled / recording.thin,
        own_starts(spec),
        None if trips is None or rung == 0 else float(trips[rung]),
        f"{longer}.",
        sampler.network(rung),
    )


class DrawAssessment:
    """The failed checks and the estimates at each temperature, for the draws that the user gets."""

    def __init__(self, spec: Sample, recording: Recording, unsettled: dict[int, int]) -> None:
        """`unsettled` has the sweeps for which the burn-in failed to settle at a temperature."""
        self._spec, self._recording, self._unsettled = spec, recording, unsettled
        self.failures: list[list[Failure]] = []
        self.measured = [self._assess(index) for index in range(len(recording.rungs))]

    def _assess(self, index: int) -> measurement.TemperatureResult:
        spec, recording = self._spec, self._recording
        evidence = evidence_at(spec, recording, index, spec.chains, self._unsettled.get(index, 0))
        failures = judge(evidence)
        if not failures and spec.chains < spec.width:  # A few chains can share one trap.
            failures = judge(evidence_at(spec, recording, index, spec.width))
        hottest = self.failures[0] if self.failures and recording.sampler.betas[0] > 0 else []
        if not failures and recording.sampler.tempering and any(failure.slow for failure in hottest):
            failures = [Failure("The hottest rung has not mixed, so it renews no other. Add a smaller beta.")]
        self.failures.append(failures)
        return measurement.measure(recording, index, evidence, failures)
