"""Calls a loop from a JAX program."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
from fvjp._core import DType, Shape
from fvjp._jax import BatchDims, Call, ShapedArray, pick, vary_together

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
        kinds = tuple(map(_described, leaves))
        launch = _Launch(target, kinds, tasks, stage, (), (False,) * len(operands), len(awaited))
        results = launch(*operands, *awaited)
        results = vary_together([*results, *operands])[: len(results)]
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


class _Argument(NamedTuple):
    """A buffer of a call, without its contents."""

    role: type
    shape: Shape
    dtype: DType
    outer_shape: Shape
    """The array's, where the loop sees it in another."""


def _described(x: Any) -> _Argument | int:
    if not isinstance(x, Array | Result):
        return int(np.float64(x).view(np.int64) if type(x) is float else x)
    role, shape = type(x) if isinstance(x, Result) else Array, tuple(x.shape)
    return _Argument(role, shape, np.dtype(x.dtype), tuple(getattr(x, "old", x).shape))


@dataclass(frozen=True, repr=False)
class _Launch(Call):
    """Equal calls are equal objects, so that JAX lowers each once.

    It takes the arrays that the loop reads, those that it overwrites, and the `awaited` ones.
    """

    name: str
    arguments: tuple[_Argument | int, ...]
    tasks: int
    stage: int
    lead: Shape
    """The sizes of the `vmap`s around it. They lead the results and the `mapped` operands."""
    mapped: tuple[bool, ...]
    awaited: int

    @property
    def _outputs(self) -> list[_Argument]:
        return [x for x in self.arguments if isinstance(x, _Argument) and x.role is not Array]

    @property
    def _aliases(self) -> dict[int, int]:
        places = [i for i, x in enumerate(self._outputs) if x.role is Overwritten]
        return dict(enumerate(places, len(self.mapped) - len(places)))

    @property
    def result_avals(self) -> list[Any]:  # type: ignore[override]
        kept = [x for x in self._outputs if x.role is not Scratch]
        return [ShapedArray((*self.lead, *x.outer_shape), x.dtype) for x in kept]

    def plain(self, *operands: Array) -> list[Array]:
        examples = math.prod(self.lead)
        workers = min(self.stage or self.tasks * examples, THREADS)
        settings = [self.tasks, self.stage, examples, workers]
        results: list[jax.ShapeDtypeStruct] = []
        first_operand = len(self._outputs)
        mapped, first_result = enumerate(self.mapped, first_operand), first_operand + len(operands)
        for x in self.arguments:
            if isinstance(x, int):
                settings.append(x)
            elif x.role is Array:
                place, is_mapped = next(mapped)
                settings += [place, _bytes_in(x) * is_mapped, 0, *x.shape]
            elif x.role is Scratch:
                stride = -(-_bytes_in(x) // CACHE_LINE) * CACHE_LINE
                settings += [first_result + len(results), 0, stride, *x.shape]
                results.append(jax.ShapeDtypeStruct((workers, stride), np.uint8))
            else:
                settings += [first_result + len(results), _bytes_in(x), 0, *x.shape]
                results.append(jax.ShapeDtypeStruct(_as_matrix((examples, *x.shape)), x.dtype))
        settings += map(_bytes_in, results)
        matrices = [x.reshape(_as_matrix(x.shape)) for x in operands]
        for i, j in self._aliases.items():  # XLA copies an array that changes its shape on the way.
            matrices[i], results[j] = operands[i], results[j].update(shape=operands[i].shape)
        call = jax.ffi.ffi_call(self.name, results, input_output_aliases=self._aliases)
        found = call(*matrices, settings=np.array(settings, np.int64))
        kept = pick(found, [x.role is not Scratch for x in self._outputs])
        return [y.reshape(aval.shape) for y, aval in zip(kept, self.result_avals)]

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        size = next(x.shape[dim] for x, dim in zip(args, dims) if dim is not None)
        if all(dim is None for dim in dims[: len(self.mapped)]):
            return [jnp.broadcast_to(y, (size, *y.shape)) for y in self(*args)]
        operands, mapped, lead = list(args), list(self.mapped), (size, *self.lead)
        for i, (x, dim, was_mapped) in enumerate(zip(args, dims, self.mapped)):
            mapped[i] = was_mapped or dim is not None or i in self._aliases
            if mapped[i]:
                x = x[None] if dim is None else jnp.moveaxis(x, dim, 0)
                x = x if was_mapped else jnp.expand_dims(x, range(1, len(lead)))
                operands[i] = jnp.broadcast_to(x, (*lead, *x.shape[len(lead) :]))
        return replace(self, lead=lead, mapped=tuple(mapped))(*operands)
