"""XLA's foreign function interface: runs a loop's tasks on XLA's own threads, without the GIL.

C structs are read as arrays of 64-bit fields, numbered as in jaxlib's `xla/ffi/api/c_api.h`.
"""

import mmap
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fvjp._backends.native.runtime.buffers import fields
from fvjp._backends.native.runtime.machine import CHECKS_BOUNDS
from fvjp._backends.native.runtime.primitives import I64, Code, compiled, primitive

# The call frame.
_EXTENSION, _FRAME_API, _CONTEXT, _OPERAND_COUNT, _OPERANDS = 1, 2, 3, 7, 9
_RESULT_COUNT, _RESULTS, _ATTRIBUTES, _FRAME_FUTURE = 12, 14, 20, 21

# XLA's table of functions.
_CREATE_ERROR, _DESTROY_ERROR, _SCHEDULE, _COUNT_THREADS = 6, 8, 17, 18
_CREATE_FUTURE, _COMPLETE_FUTURE, _FAIL_FUTURE = 19, 20, 21

# A job, which a call's threads share. From `TASKS` on it is the call's one attribute, which ends
# with the results' sizes in bytes. The addresses of the buffers follow that.
_NEXT_TASK, _NEXT_WORKER, _FINISHED, _UNFINISHED, _OWNERS, _FAILED = range(6)
_LOOP, _API, _FUTURE, _COMPLAINT = range(6, 10)
TASKS, _STAGE, _EXAMPLES, _WORKERS, ARGUMENTS = range(10, 15)

_BUFFER_DATA = 3
_METADATA_EXTENSION = 1
_OLDEST_VERSION = 3 << 32
"""Major 0 and minor 3, as two 32-bit fields."""
_OUT_OF_RANGE = 11

_malloc: Any = types.ExternalFunction("malloc", types.int64(types.int64))
_free: Any = types.ExternalFunction("free", types.void(types.int64))
_yield: Any = types.ExternalFunction("sched_yield", types.int32())
_memset: Any = types.ExternalFunction("memset", types.int64(types.int64, types.int32, types.int64))
_madvise: Any = types.ExternalFunction(
    "madvise", types.int32(types.int64, types.int64, types.int32)
)

_HUGE_PAGE = 2 << 20
_USE_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", 0)


@primitive
def _add_atomically(*kinds: Any) -> Any:
    """`_add_atomically(struct, field, amount)`, which returns what the field held."""

    def emit(code: Code, *values: Any) -> Any:
        struct, field, amount = map(code.index, values, kinds)
        pointer = code.gep(code.inttoptr(struct, I64.as_pointer()), [field])
        return code.atomic_rmw("add", pointer, amount, "acq_rel")

    return types.int64, emit


@primitive
def _call(*kinds: Any) -> Any:
    """`_call(address, *integers)`: a C function."""

    def emit(code: Code, *values: Any) -> Any:
        address, *operands = map(code.index, values, kinds)
        kind = ir.FunctionType(I64, [I64] * len(operands))
        return code.call(code.inttoptr(address, kind.as_pointer()), operands)

    return types.int64, emit


@primitive
def _arguments(*kinds: Any) -> Any:
    """The address of a struct on the stack: its size, no extension, and then these fields."""

    def emit(code: Code, *values: Any) -> Any:
        entries = [I64(8 * (len(values) + 2)), I64(0), *map(code.index, values, kinds)]
        struct = cgutils.alloca_once_value(code.builder, cgutils.pack_array(code.builder, entries))
        return code.ptrtoint(struct, I64)

    return types.int64, emit


@compiled
def _run_tasks(job: int) -> int:
    """Claim tasks until none is left, and count them."""
    shared, done = fields(job), 0
    count, stage = shared[TASKS] * shared[_EXAMPLES], shared[_STAGE]
    worker = _add_atomically(job, _NEXT_WORKER, 1)
    while True:
        task = _add_atomically(job, _NEXT_TASK, 1)
        if task >= count:
            return done
        # Tasks are claimed in order, so each that is waited for has a thread that runs it.
        while stage and _add_atomically(job, _FINISHED, 0) < task - task % stage:
            _yield()
        if _call(shared[_LOOP], job, task, worker):
            shared[_FAILED] = 1
        if stage:
            _add_atomically(job, _FINISHED, 1)
        done += 1


@compiled
def _error_of(job: int) -> int:
    shared = fields(job)
    if not shared[_FAILED]:
        return 0
    create = fields(shared[_API])[_CREATE_ERROR]
    return _call(create, _arguments(shared[_COMPLAINT], _OUT_OF_RANGE))


@compiled
def _leave(job: int, done: int) -> None:
    """The thread that finishes the last task completes the future, and the last frees the job."""
    shared = fields(job)
    if done and _add_atomically(job, _UNFINISHED, -done) == done:
        api, future, error = fields(shared[_API]), shared[_FUTURE], _error_of(job)
        if error:
            _call(api[_FAIL_FUTURE], _arguments(future, error))
        else:
            _call(api[_COMPLETE_FUTURE], _arguments(future))
    if _add_atomically(job, _OWNERS, -1) == 1:
        _free(job)


def help_with(job: int) -> int:
    """What XLA's other threads run."""
    _leave(job, _run_tasks(job))
    return 0


@compiled
def _count_threads(frame: Any) -> int:
    api, answer = fields(frame[_FRAME_API]), _arguments()
    question = _arguments(frame[_CONTEXT], answer)
    error = _call(api[_COUNT_THREADS], question)
    if error:  # There is no pool.
        _call(api[_DESTROY_ERROR], _arguments(error))
        return 1
    return fields(answer)[0]


@compiled
def _ask_for_huge_pages(address: int, size: int) -> None:
    """XLA maps a program's memory anew on every call, and faulting in small pages can take half of
    a step. This advice, which NumPy gives for its large arrays too, reads and writes nothing."""
    if _USE_HUGE_PAGES and size >= _HUGE_PAGE // 4:
        # The results of XLA's own kernels lie between those of the loops.
        margin = min(4 * size, 32 * _HUGE_PAGE)
        _madvise((address - margin) & -_HUGE_PAGE, size + 2 * margin + _HUGE_PAGE, _USE_HUGE_PAGES)


@compiled
def _spoil(address: int, size: int, operands: Any, count: int) -> None:
    """Fill a result with NaN, so that a test sees a loop read what it has not written."""
    for i in range(count):
        if fields(operands[i])[_BUFFER_DATA] == address:  # It is updated in place.
            return
    _memset(address, 0xFF, size)


@compiled
def _new_job(frame: Any) -> int:
    """A copy of what the tasks need, since the frame is gone when the handler returns."""
    attribute = fields(fields(frame[_ATTRIBUTES])[0])
    length, settings = attribute[1], fields(attribute[2])
    operands, results = frame[_OPERAND_COUNT], frame[_RESULT_COUNT]
    job = _malloc(8 * (TASKS + length + operands + results))
    copy = fields(job + 8 * TASKS)
    for i in range(length):
        copy[i] = settings[i]
    for i in range(operands):
        copy[length + i] = fields(fields(frame[_OPERANDS])[i])[_BUFFER_DATA]
    for i in range(results):
        copy[length + operands + i] = fields(fields(frame[_RESULTS])[i])[_BUFFER_DATA]
        address, size = copy[length + operands + i], settings[length - results + i]
        _ask_for_huge_pages(address, size)
        if CHECKS_BOUNDS:
            _spoil(address, size, fields(frame[_OPERANDS]), operands)
    return job


def handle(address: int, loop: int, helper: int, complaint: int) -> int:
    """An FFI handler, given the call frame. `helper` is the compiled `help_with`."""
    frame = fields(address)
    extension = frame[_EXTENSION]
    if extension and fields(extension)[1] & 0xFFFFFFFF == _METADATA_EXTENSION:
        metadata = fields(fields(extension)[3])
        metadata[1], metadata[2], metadata[3], metadata[4] = 24, 0, _OLDEST_VERSION, 0
        return 0
    job, api = _new_job(frame), fields(frame[_FRAME_API])
    shared = fields(job)
    count = shared[TASKS] * shared[_EXAMPLES]
    workers = shared[_WORKERS]
    workers = min(workers, _count_threads(frame)) if workers > 1 else 1
    shared[_NEXT_TASK] = shared[_NEXT_WORKER] = shared[_FINISHED] = shared[_FAILED] = 0
    # The extra one keeps the others from completing a future that does not exist yet.
    shared[_UNFINISHED], shared[_OWNERS] = count + 1, workers
    shared[_LOOP], shared[_API] = loop, frame[_FRAME_API]
    shared[_COMPLAINT] = complaint
    for _ in range(workers - 1):
        _call(api[_SCHEDULE], _arguments(frame[_CONTEXT], helper, job))
    done = _run_tasks(job)
    if _add_atomically(job, _UNFINISHED, -done) == done + 1:
        error = _error_of(job)
        _leave(job, 0)
        return error
    # Others still run. Waiting for them would block a thread that XLA may need.
    request = _arguments(0)
    _call(api[_CREATE_FUTURE], request)
    shared[_FUTURE] = frame[_FRAME_FUTURE] = fields(request)[2]
    _leave(job, 1)
    return 0
