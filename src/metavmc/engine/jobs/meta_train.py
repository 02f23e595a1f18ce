"""The meta-training job: learn a start for wavefunctions, or for a sampler's network."""

from metavmc.engine.running import Running
from metavmc.engine.training.outer_loop import OuterLoop
from metavmc.engine.training.samplers import SamplerLoop
from metavmc.engine.training.wavefunctions import WavefunctionLoop
from metavmc.spec.jobs import MetaTrain


def solver(spec: MetaTrain, job: Running) -> OuterLoop:
    return SamplerLoop(spec, spec.sampler, job) if spec.sampler else WavefunctionLoop(spec, job)
