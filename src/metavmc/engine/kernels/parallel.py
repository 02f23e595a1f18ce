"""Loops over numba's own threads, without the second or so that each `numba.prange` takes to compile.

The thread pool runs NumPy's inner loops, `loop(pointers, counts, steps, data)`. Here the one pointer starts
at 0 and has a step of 1, so it is the number of a job, and `data` holds the arguments that all jobs share.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_POINTER, _SIZE = cgutils.voidptr_t, cgutils.intp_t
_LOOP = ir.FunctionType(ir.VoidType(), [_SIZE.as_pointer()] * 3 + [_POINTER])
_PARALLEL_FOR = ir.FunctionType(ir.VoidType(), [_POINTER] * 5 + [_SIZE, _SIZE, cgutils.int32_t])

numba.get_num_threads()  # This starts the pool, whose functions a cached kernel needs as it is loaded.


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

    Without `spread`, this thread runs them all. A job that runs in the pool must not spread its own.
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
        with builder.if_else(several) as (in_pool, here):
            with in_pool:
                builder.call(run, [*pointers, _SIZE(0), _SIZE(1), builder.call(threads, [])])
            with here:
                builder.call(loop, [*slots[:3], pointers[-1]])
        with builder.if_then(builder.load(cgutils.gep_inbounds(builder, slots[-1], 0, 1))):
            context.call_conv.return_user_exc(builder, MemoryError, ())

    return types.void(function, types.intp, arguments, types.boolean), generate


in_threads = cast(Callable[[Callable[..., None], int, tuple[Any, ...], bool], None], intrinsic(_in_threads))
