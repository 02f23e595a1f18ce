"""The compute process. It loads the numerics once, then runs the jobs that its worker sends."""

import fcntl
import gc
import os
import socket
import sys
import traceback

from metavmc.engine.runtime.context import Yielded
from metavmc.errors import MetaVMCError
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc_worker import cuda
from metavmc_worker.context import Link, WorkerContext
from metavmc_worker.outcomes import pack_outcome
from metavmc_worker.wire import Message, Wire


def main(descriptor: int, device: str) -> None:
    _die_with_worker()
    link = Link(Wire(socket.socket(fileno=descriptor)))
    from metavmc.engine import door

    try:
        door.warm_up(device)
    except MetaVMCError as error:
        link.wire.send(Message.failure(error))
        return
    gc.freeze()  # Otherwise each full collection walks all of torch, in mid-job.
    link.wire.send(Message("ready"))
    while True:
        order = link.inbox.get()
        with WorkerContext(link, device, order) as context:
            try:
                door.set_threads(order.fields["threads"])
                spec = parse(JOB_SPEC, order.blobs["spec"])
                ending = pack_outcome(door.execute(spec, context), order.fields["job_id"])
            except Yielded:
                ending = Message("yielded" if link.interruption else "waiting")
            except MetaVMCError as error:
                ending = Message.failure(error)
            except Exception as error:
                cause = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
                trace = {"trace": traceback.format_exc(), "restart": device != "cpu"}
                ending = Message.failure(MetaVMCError(f"{cause}: {error}")).having(trace)
        if device != "cpu" and not cuda.is_usable(device):
            ending = ending.having({"restart": True})
        context.send_news(ending)
        del order, context, ending  # An idle process holds on to no job's data.


def _die_with_worker() -> None:
    """When the worker's end of standard input closes, Linux ends this process even inside a compiled loop."""
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
