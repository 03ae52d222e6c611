"""Calls a loop from a JAX program."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numba.core import types

from fvjp._backends.native.runtime.buffers import BufferType
from fvjp._backends.native.runtime.compiler import target_of
from fvjp._backends.native.runtime.machine import CACHE_LINE
from fvjp._backends.native.runtime.primitives import compiled
from fvjp._core import DType
from fvjp._jax import vary_together

THREADS = os.cpu_count() or 1
"""Sizes scratch memory. No result depends on it, so that the bits are the same on any number."""

_TASK_SIZE = 1 << 15
"""Entries that take about as long to go through as another thread takes to wake."""
_MOST_TASKS = 64


class Task(NamedTuple):
    """Which of a call's equal parts a loop is to do."""

    number: int
    of: int


@compiled
def share(task: Task, count: int) -> tuple[int, int]:
    """The start and the stop of this task's part of `count` things."""
    return count * task.number // task.of, count * (task.number + 1) // task.of


@compiled
def blocks(size: int, block: int) -> int:
    return (size + block - 1) // block


def tasks_for(size: int, parts: int, most: int = _MOST_TASKS) -> int:
    """How many tasks to make of `size` entries that can be cut into at most `parts`."""
    return max(min(1 << max(size // _TASK_SIZE, 1).bit_length() - 1, parts, most), 1)


@dataclass(frozen=True)
class Result:
    """Stands where a loop takes a buffer to fill."""

    shape: Sequence[int]
    dtype: DType = np.float32

    def __post_init__(self) -> None:
        if jax.dtypes.canonicalize_dtype(self.dtype) != self.dtype:
            raise RuntimeError(f"JAX would give a loop half the memory that {self.dtype} needs")


@dataclass(frozen=True)
class Scratch(Result):
    """Stands where a loop takes memory of its thread's own, whose contents are arbitrary."""


@dataclass(frozen=True)
class Overwritten(Result):
    """A result that starts as the entries of `old`, in its memory, and comes back in its shape."""

    old: Any = None


def like(x: Array) -> Result:
    return Result(x.shape, x.dtype)


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([*map(_type_of, value)], type(value))
    if isinstance(value, Array | Result):
        return BufferType(value.dtype, len(value.shape))
    return types.none if value is None else types.float64 if type(value) is float else types.int64


def _bytes_in(x: Any) -> int:
    return math.prod(x.shape) * np.dtype(x.dtype).itemsize


class Loop:
    """`loop(*arguments, tasks=n)` returns the arrays for the `Result`s among the arguments.

    Others are arrays, ints, floats, `None` and tuples of these. XLA starts all work as early as it
    can, and `after` lists arrays that the call is to wait for although it does not read them.
    Tasks run in any order, unless they come in stages of `stage` each: then none starts before all
    of the last stage have ended.
    """

    def __init__(self, function: Callable[..., None], dims: dict[str, str]) -> None:
        self.function, self._dims = function, dims

    def __call__(
        self, *arguments: Any, tasks: int, stage: int = 0, after: Sequence[Array] = ()
    ) -> Any:
        self._require_shapes(arguments)
        target = target_of(self.function, _type_of((Task(0, 1), *arguments)).types)
        leaves = jax.tree.leaves(arguments)
        olds = [x.old for x in leaves if isinstance(x, Overwritten)]
        operands = vary_together([x for x in leaves if isinstance(x, Array)] + olds)
        # Under `shard_map`, waiting would make the results vary as those arrays do.
        awaited = [x for x in after if not jax.typeof(x).manual_axis_type.varying]
        launch = _launcher(target, leaves, (tasks, stage), 1, [False] * len(operands), len(awaited))
        results = launch(*operands, *awaited)
        results = [y[0] for y in vary_together([*results, *operands])[: len(results)]]
        return results if len(results) > 1 else results[0]

    def _require_shapes(self, arguments: Sequence[Any]) -> None:
        """Dims that the loop gives one name must have one size."""
        given = inspect.signature(self.function).bind(None, *arguments).arguments
        sizes: dict[str, int] = {}
        for name, dims in self._dims.items():
            for x in jax.tree.leaves(given[name]):
                expected = [*map(sizes.setdefault, dims.split(), x.shape)]
                if expected != list(x.shape) or len(x.shape) != len(dims.split()):
                    raise RuntimeError(
                        f"fvjp's loop {self.function.__name__} got {name} of shape {x.shape} for "
                        f"({dims}) with {sizes}"
                    )


def native(**dims: str) -> Callable[[Callable[..., None]], Loop]:
    """Mark `function(task, *arguments)` as a loop. `x="rows columns"` names the dims of `x`."""
    return lambda function: Loop(function, dims)


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    """What XLA is told. It would compute an operand again for each shape that a loop gives it."""
    rows = math.prod(shape[:-1])
    return shape[-1:] if rows == 1 else (rows, shape[-1])


def _launcher(
    target: str,
    leaves: list[Any],
    schedule: tuple[int, int],
    examples: int,
    mapped: Sequence[bool],
    awaited: int,
) -> Callable[..., list[Array]]:
    """The call for this many examples, which lead the results and the `mapped` operands.

    The `awaited` arrays follow the operands.
    """
    tasks, stage = schedule
    workers = min(stage or tasks * examples, THREADS)
    settings: list[Any] = [tasks, stage, examples, workers]
    results: list[jax.ShapeDtypeStruct] = []
    operand = count = sum(isinstance(x, Result) for x in leaves)
    first_result = count + len(mapped) + awaited
    for x in leaves:
        if isinstance(x, Array):
            settings += [operand, _bytes_in(x) * mapped[operand - count], 0, *x.shape]
            operand += 1
        elif isinstance(x, Scratch):
            stride = -(-_bytes_in(x) // CACHE_LINE) * CACHE_LINE
            settings += [first_result + len(results), 0, stride, *x.shape]
            results.append(jax.ShapeDtypeStruct((workers, stride), np.uint8))
        elif isinstance(x, Result):
            settings += [first_result + len(results), _bytes_in(x), 0, *x.shape]
            shape = x.old.shape if isinstance(x, Overwritten) else x.shape
            results.append(jax.ShapeDtypeStruct((examples, *shape), x.dtype))
        else:
            settings.append(np.float64(x).view(np.int64) if type(x) is float else int(x))
    settings += map(_bytes_in, results)
    outputs = [x for x in leaves if isinstance(x, Result)]
    overwritten = [i for i, x in enumerate(outputs) if isinstance(x, Overwritten)]
    aliases = dict(enumerate(overwritten, len(mapped) - len(overwritten)))
    is_kept = [not isinstance(x, Scratch) for x in outputs]

    @jax.custom_batching.custom_vmap
    def launch(*operands: Array) -> list[Array]:
        shapes = [y.update(shape=_as_matrix(y.shape)) for y in results]
        matrices = [x.reshape(_as_matrix(x.shape)) for x in operands]
        for i, j in aliases.items():  # XLA copies an array that changes its shape on the way.
            matrices[i], shapes[j] = operands[i], shapes[j].update(shape=operands[i].shape)
        call = jax.ffi.ffi_call(target, shapes, input_output_aliases=aliases)
        found = call(*matrices, settings=np.array(settings, np.int64))
        return [y.reshape(like.shape) for y, like, kept in zip(found, results, is_kept) if kept]

    @launch.def_vmap
    def _(size: int, also: Sequence[bool], *operands: Array) -> tuple[list[Array], list[bool]]:
        def merged(x: Array, outer: bool, inner: bool) -> Array:
            rest = x.shape[outer + inner :]
            x = x.reshape(size if outer else 1, examples if inner else 1, *rest)
            return jnp.broadcast_to(x, (size, examples, *rest)).reshape(size * examples, *rest)

        operands, waits, also = (
            operands[: len(mapped)],
            operands[len(mapped) :],
            also[: len(mapped)],
        )
        if not any(also):
            return launch(*operands, *waits), [False] * sum(is_kept)
        either = [a or b or i in aliases for i, (a, b) in enumerate(zip(also, mapped))]
        joined = [merged(x, a, b) if c else x for x, a, b, c in zip(operands, also, mapped, either)]
        found = _launcher(target, leaves, schedule, size * examples, either, awaited)(
            *joined, *waits
        )
        return [y.reshape(size, examples, *y.shape[1:]) for y in found], [True] * len(found)

    return launch
