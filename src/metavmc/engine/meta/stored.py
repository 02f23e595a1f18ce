"""From a stored initialization to the start that it describes."""

from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.networks import rbm
from metavmc.engine.quantum.conditioned import ConditionedQuantumStart
from metavmc.engine.quantum.deep_start import DeepStart
from metavmc.engine.quantum.starts import FixedQuantumStart, RandomQuantumStart
from metavmc.engine.runtime.context import Context
from metavmc.engine.vmc.fixed_start import FixedStart
from metavmc.engine.vmc.start import RandomStart, Starter
from metavmc.spec.problems import Problem
from metavmc.spec.starts import Initialization

# Tasks share a batch only if they share a start.
_RANDOM, _UNTRAINED = (RandomStart(), RandomQuantumStart()), ConditionedQuantumStart()


def random_start(problem: Problem) -> Starter:
    return _RANDOM[problem.type == "pauli"]


def fallback_start(problem: Problem) -> tuple[str, Starter]:
    """What `auto` uses where no stored start does better, and its name."""
    if problem.type == "pauli":
        return "the untrained start", _UNTRAINED
    return "a random start", random_start(problem)


def load_start(context: Context, ref: str) -> tuple[Initialization, Starter]:
    info, weights = context.load_initialization(ref)
    start: Starter
    if info.network == "deep":
        start = DeepStart(weights)
    elif info.conditioned:
        start = (ConditionedQuantumStart if info.quantum else ConditionedStart)(weights, info.hidden)
    else:
        start = (FixedQuantumStart if info.quantum else FixedStart)(rbm.from_weights(weights), info.labels)
    start.optimizer, start.step_sizes = info.optimizer, info.step_sizes
    return info, start
