"""Notes on the settings that a job was given and had no use for."""

from collections.abc import Iterator

from metavmc.spec.base import Request
from metavmc.spec.ensembles import Magnet, PerturbedGraph
from metavmc.spec.jobs import FineTune, JobSpec, MetaTrain, Sample
from metavmc.spec.results import ProblemResult, Result, SampleResult, StoppedBy
from metavmc.spec.settings import unused_note

_WHY_NO_NETWORK: dict[StoppedBy | None, str] = {
    "proof": "the answer was proven best before the network ran",
    "target": "the target was reached before the network ran",
    "cancelled": "the job was cancelled before the network ran",
}


def unused_settings(spec: JobSpec, result: Result) -> list[str]:
    """Of the whole job. What one problem of a fine-tuning job left unused is among its own notes."""
    notes = list(_of_ensembles(spec))
    if isinstance(spec, Sample) and isinstance(result, SampleResult):
        notes += unused_in_sampling(spec, result)
    if isinstance(spec, MetaTrain) and not spec.inner_steps and not spec.sampler:
        notes += unused_note(spec, ["optimizer"], "there are no inner steps")
    return list(dict.fromkeys(notes))


def unused_by_problem(spec: FineTune, result: ProblemResult, start: str | None) -> list[str]:
    """`start` is the name of the start that the request names."""
    if result.error:
        return []
    start = None if result.search and result.search.initialization else start
    if result.start in (None, result.search):
        settings = ["steps"] * bool(spec.steps) + ["samples", "hidden", "optimizer"]
        why = _WHY_NO_NETWORK.get(result.stopped_by, "the variational stage was skipped")
        why = "a colouring has no wavefunction" if result.type == "coloring" else why
    elif result.type == "pauli" and spec.quantum.state:
        settings, why = ["hidden"], "the network goes on from `quantum.state`"
    else:
        return unused_note(spec, ["optimizer"], "the network took no step") if result.steps == 0 else []
    return [f"The start {start} was not used: {why}."] * bool(start) + unused_note(spec, settings, why)


def _of_ensembles(node: object) -> Iterator[str]:
    if isinstance(node, PerturbedGraph) and node.base:
        yield from unused_note(node, ["p", "base_seed"], "the ensemble has its own `base`")
    if isinstance(node, Magnet) and node.graph:
        yield from unused_note(node, ["periodic"], "the ensemble has a `graph`, and no lattice")
    for part in vars(node).values() if isinstance(node, Request) else node if isinstance(node, list) else ():
        if isinstance(part, Request | list):
            yield from _of_ensembles(part)


def unused_in_sampling(spec: Sample, result: SampleResult) -> Iterator[str]:
    if result.problems and all(each.plan.method != "parallel_tempering" for each in result.problems):
        yield from unused_note(spec, ["ladder"], "the method was not parallel tempering")
    if not (neural := spec.neural):
        return
    if spec.method == "sequential_tempering" or neural.block_size or neural.training == "likelihood":
        unused, why = ["annealing", "variance_stop"], "the networks were fitted by likelihood"
    else:
        unused, why = ["samples", "validation", "keep_best"], "the networks were trained variationally"
    yield from unused_note(neural, unused, why, "neural.")
    if neural.steps == 0:
        yield from unused_note(neural, ["learning_rate"], "there were no training steps", "neural.")
