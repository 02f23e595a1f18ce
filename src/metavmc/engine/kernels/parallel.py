"""Loops over numba's own threads, without the second or so that each `numba.prange` takes to compile.

The thread pool runs NumPy's inner loops, `loop(pointers, counts, steps, data)`. Here the one pointer starts
at 0 and has a step of 1, so it is the number of a job, and `data` holds the arguments that all jobs share.
"""

import ctypes
import os
from collections.abc import Callable
from typing import Any, cast

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

import metavmc.engine.kernels.threads  # noqa: F401  It starts the pool.
from metavmc.engine.forks import is_forked

_POINTER, _SIZE = cgutils.voidptr_t, cgutils.intp_t
_LOOP = ir.FunctionType(ir.VoidType(), [_SIZE.as_pointer()] * 3 + [_POINTER])
_PARALLEL_FOR = ir.FunctionType(ir.VoidType(), [_POINTER] * 5 + [_SIZE, _SIZE, cgutils.int32_t])

# The pool takes one loop at a time: a second makes numba's `workqueue` layer abort. Under GNU OpenMP, so does
# any loop in a forked process, where the pool therefore stays busy for good.
_BUSY_SYMBOL, _busy = "metavmc_pool_busy", ctypes.c_int32(is_forked())
binding.add_symbol(_BUSY_SYMBOL, ctypes.addressof(_busy))
os.register_at_fork(after_in_child=lambda: setattr(_busy, "value", 1))


def _take_pool(builder: Any, wanted: Any) -> tuple[Any, Any]:
    """Mark the pool as busy if it is wanted and free. Gives the flag, and whether this thread has set it."""
    module, word = builder.module, cgutils.int32_t
    busy = module.globals.get(_BUSY_SYMBOL) or ir.GlobalVariable(module, word, _BUSY_SYMBOL)
    taken = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(wanted):
        builder.store(builder.extract_value(builder.cmpxchg(busy, word(0), word(1), "acquire"), 1), taken)
    return busy, builder.load(taken)


def _inner_loop(context: Any, module: Any, job: Any, shared_type: Any) -> Any:
    loop = ir.Function(module, _LOOP, module.get_unique_name("jobs"))
    loop.linkage, builder = "internal", ir.IRBuilder(loop.append_basic_block())
    first, count = builder.load(loop.args[0]), builder.load(loop.args[1])
    shared = builder.bitcast(loop.args[3], shared_type)
    arguments = cgutils.unpack_tuple(builder, builder.load(cgutils.gep_inbounds(builder, shared, 0, 0)))
    with cgutils.for_range(builder, count) as step:
        values = [builder.add(first, step.index), *arguments]
        status, _ = context.call_internal_no_propagate(builder, job.fndesc, job.signature, values)
        with builder.if_then(status.is_error):
            builder.store(cgutils.true_bit, cgutils.gep_inbounds(builder, shared, 0, 1))
    builder.ret_void()
    return loop


def _in_threads(typing: Any, function: Any, jobs: Any, arguments: Any, spread: Any) -> Any:
    """In a kernel: `function(job, *arguments)` for each job below `jobs`. It may fail only for memory.

    Without `spread`, or while the pool is busy, this thread runs them all.
    """
    signature = function.get_call_type(typing, (types.intp, *arguments), {})

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        job = function.dispatcher.overloads[signature.args]
        context.add_linking_libs([job.library])
        shared = cgutils.make_anonymous_struct(builder, [values[2], cgutils.false_bit])
        slots = [cgutils.alloca_once_value(builder, each) for each in (_SIZE(0), values[1], _SIZE(1), shared)]
        loop = _inner_loop(context, builder.module, job, slots[-1].type)
        threads, run = (
            cgutils.get_or_insert_function(builder.module, kind, name)
            for kind, name in (
                (ir.FunctionType(cgutils.int32_t, []), "get_num_threads"),
                (_PARALLEL_FOR, "numba_parallel_for"),
            )
        )
        pointers = [builder.bitcast(each, _POINTER) for each in (loop, *slots)]
        several = builder.and_(values[3], builder.icmp_signed(">", values[1], _SIZE(1)))
        busy, taken = _take_pool(builder, several)
        with builder.if_else(taken) as (in_pool, here):
            with in_pool:
                builder.call(run, [*pointers, _SIZE(0), _SIZE(1), builder.call(threads, [])])
                builder.atomic_rmw("xchg", busy, cgutils.int32_t(0), "release")
            with here:
                builder.call(loop, [*slots[:3], pointers[-1]])
        with builder.if_then(builder.load(cgutils.gep_inbounds(builder, slots[-1], 0, 1))):
            context.call_conv.return_user_exc(builder, MemoryError, ())

    return types.void(function, types.intp, arguments, types.boolean), generate


in_threads = cast(Callable[[Callable[..., None], int, tuple[Any, ...], bool], None], intrinsic(_in_threads))
