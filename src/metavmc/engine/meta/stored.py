"""From a stored initialization to the start that it describes."""

from metavmc.engine.context import Context
from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.meta.fixed import FixedStart
from metavmc.engine.meta.learned import LearnedStart
from metavmc.engine.vmc import rbm
from metavmc.spec.starts import Initialization


def load_start(context: Context, ref: str) -> tuple[Initialization, LearnedStart]:
    info, weights = context.load_initialization(ref)
    start: LearnedStart
    if info.conditioned:
        start = ConditionedStart(weights, info.hidden)
    else:
        start = FixedStart(rbm.from_weights(weights), info.labels)
    start.optimizer, start.step_sizes = info.optimizer, info.step_sizes
    return info, start
