"""An engine for testing the job's life. A meta-training request's `name` picks the script.

`outer_steps` is the number of steps, each of 10 ms, and `tasks` the number of children.
"""

import os
import signal
import time
import warnings

import numpy as np

from metavmc.engine.runtime.context import Outcome, Yielded
from metavmc.errors import DivergedError, MetaVMCError
from metavmc.spec.optimizers import Sgd
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import MetaTrainResult, Timing
from metavmc.spec.starts import Start, StartInfo

threads = 0
usable = True


def warm_up(device):
    if os.path.exists(os.environ.get("SCRIPTED_BROKEN_IF", "")):  # noqa: PTH110
        raise MetaVMCError("the GPU has fallen off the bus")
    return device


def is_usable(device):
    return usable


def set_threads(count):
    global threads
    threads = count


def execute(spec, context):
    global usable
    context.pinned("first_process", os.getpid)
    context.pinned("threads", lambda: threads)
    match spec.name:
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "kill worker":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(1000)
        case "exhaust":
            np.empty(2**58, np.uint8)
        case "spoil device":  # As a job does that catches a CUDA error.
            usable = False
        case "workers":
            context.pinned("workers", lambda: context.workers(free=False))
        case "fail once" if spec.seed == 0 and context.load_checkpoint() is None:
            context.save_checkpoint(b"0")
            raise DivergedError("it failed this once")
        case "diverge":
            raise DivergedError("step 3 diverged")
        case "bug":
            raise KeyError("oops")
        case name if name.startswith("quote "):
            text = bytes.fromhex(name.removeprefix("quote ")).decode()
            warnings.warn(f"a warning of {text}", stacklevel=1)
            os.write(1, f"compiled code prints {text}\n".encode())
            raise ValueError(f"a traceback of {text}")
        case "baffle":
            context._ask("what no worker knows")
        case "deaf":
            context.report(Progress(stage="deaf", fraction=0, step=0))
            time.sleep(1000)
        case "unbroken":
            context.report(Progress(stage="unbroken", fraction=0, step=0))
            for _ in range(spec.outer_steps):
                time.sleep(0.01)
                if context.interruption():
                    raise Yielded
            return Outcome(_result(spec, context, "completed", 0, 0))
        case "two batches":
            children = [spec.model_copy(update={"name": "count"})]
            for stage, fraction, until in (("first", 0, 0.7), ("second", 0.7, None)):
                context.report(Progress(stage=stage, fraction=fraction, until=until))
                context.run_children(stage, children)
                time.sleep(0.05)
            return Outcome(_result(spec, context, "completed", 0, 0))
        case name if name.startswith("parent of "):
            child = {"name": name.removeprefix("parent of ")}
            children = [spec.model_copy(update=child | {"seed": seed}) for seed in range(spec.tasks)]
            outcomes = context.run_children("all", children)
            log = b"".join(outcome.artifacts["log.txt"] for outcome in outcomes)
            return Outcome(_result(spec, context, "completed", 0, 0), {"log.txt": log})
    return _count(spec, context)


def _count(spec, context):
    """Count to `outer_steps`. The result's `best_step` is the step at which this attempt began."""
    first = int((context.load_checkpoint() or b"0").strip())
    for step in range(first, spec.outer_steps):
        interruption = context.interruption()
        if interruption or context.checkpoint_due():
            context.save_checkpoint(b"%*d" % (spec.tasks * 2**18 if spec.name == "hoard" else 0, step))
        if interruption == "yield":
            raise Yielded
        if interruption == "cancel":
            return Outcome(_result(spec, context, "cancelled", step, first), {"partial.txt": b"some"})
        time.sleep(0.01)
        progress = Progress(stage="count", fraction=step / spec.outer_steps, step=step)
        context.report(progress, [Metric(step=step, stage="count", mean=step / 2)])
        context.publish(_result(spec, context, "running", step, first))
    info = StartInfo(
        conditioned=False,
        n=1,
        hidden=1,
        algorithm=spec.algorithm,
        optimizer=Sgd(),
        inner_steps=0,
        ensemble=spec.ensemble.model_dump(mode="json"),
    )
    shapes = {"weight": (1, 1), "visible_bias": 1, "hidden_bias": 1}
    start = Start(spec.name, info, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    result = _result(spec, context, "completed", spec.outer_steps, first)
    return Outcome(result, {"log.txt": b"%d;" % spec.seed}, start)


def _result(spec, context, stop_reason, steps, first):
    return MetaTrainResult(
        seed=spec.seed,
        device=context.device,
        backend=f"process {os.getpid()}",
        stop_reason=stop_reason,
        timing=Timing(compute_seconds=0),
        outer_steps=steps,
        best_step=first,
    )
