"""The meta-training job: learn a start for wavefunctions, or for a sampler's network."""

from metavmc.engine.meta.outer_loop import OuterLoop
from metavmc.engine.meta.samplers import SamplerLoop
from metavmc.engine.meta.wavefunctions import WavefunctionLoop
from metavmc.engine.resources import JobResources
from metavmc.spec.jobs import MetaTrain


def solver(spec: MetaTrain, job: JobResources) -> OuterLoop:
    return SamplerLoop(spec, spec.sampler, job) if spec.sampler else WavefunctionLoop(spec, job)
