"""Ways to spare a large array a pass through memory on the CPU."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from fvjp._core.tuned import Tuned

LIBRARY_SIZE = 1 << 12
"""XLA hands only arrays of this many elements to its CPU library."""
SHORTCUT_SIZE = 1 << 15
"""Below this many elements a pass costs microseconds, and a second formula only compile time."""


def _same(arrays: tuple[Any, ...], *, tag: int) -> tuple[Any, ...]:
    return arrays


def _apart(arrays: tuple[Any, ...], *, tag: int) -> tuple[Any, ...]:
    # XLA merges equal barriers too, so each carries its tag, and it drops a tag that has no other
    # reader, so there are two.
    for _ in range(2):
        arrays, _ = jax.lax.optimization_barrier((arrays, np.uint32(tag)))
    return arrays


_private = Tuned(_same, _apart, shards=True)


def private(use: str, *arrays: Any) -> tuple[Any, ...]:
    """The arrays, as values that XLA's CPU backend cannot match with those of another `use`.

    It computes equal expressions once and then has to store the result, even that of a broadcast,
    and even from the forward pass until the backward. One that has a single reader is instead
    fused into that reader and never reaches memory. This copies nothing.
    """
    return _private(arrays, tag=zlib.crc32(use.encode()))


def _selected(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), jnp.nan, x)


fenced = Tuned(lambda x: x, _selected, shards=True, min_size=LIBRARY_SIZE)
"""The identity, which keeps a reduction apart from the arithmetic before or after it.

The library that runs reductions on the CPU takes that arithmetic over, and is slower at it than
compiled code is, but it stops at a `select`.
"""


def on_its_own(function: Callable[..., Array], *arrays: Any) -> Array:
    """`function(*arrays)`, as a call that XLA does not inline. For a `Tuned` CPU path.

    Otherwise it repeats the cheap work that made an operand in each kernel that reads it, and
    starts every operation as early as it can: a buffer of zeros for the first layer's gradient
    is then held through the whole step. An `optimization_barrier` prevents neither.
    """

    @jax.jit
    def call(*arrays: Any) -> Array:
        # Without the reshape, a last transpose would become the result's layout, at its readers'
        # cost. A layout constraint would say so too, but cannot be exported.
        return function(*arrays)[None]

    return set_xla_metadata(call(*arrays), inlineable="false")[0]


def sums_in_one_pass(terms: Sequence[Array], dims: Sequence[int]) -> list[Array]:
    """Each term summed over `dims`, in one kernel that stores none of the terms.

    It adds in sequence, so `dims` should be short enough that rounding errors do not pile up.
    """
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return jax.lax.reduce(list(terms), zeros, lambda a, b: [*map(jnp.add, a, b)], dims)


def shortcut(
    careful: Callable[..., Any], quick: Callable[..., tuple[Array, Callable[[], Any]]]
) -> Tuned:
    """`careful`, which is right on every input, unless a cheaper formula is as good.

    `quick` takes the same arguments. It returns a mask of where its formula holds, and a function
    that finishes the work, which is called if the mask is true everywhere.
    """

    def cpu(*args: Any, **static: Any) -> Any:
        holds, finish = quick(*args, **static)
        return jax.lax.cond(everywhere(holds), finish, lambda: careful(*args, **static))

    cpu.__name__ = quick.__name__
    return Tuned(careful, cpu, shards=True, min_size=SHORTCUT_SIZE)


@jax.custom_batching.custom_vmap
def everywhere(mask: Array) -> Array:
    """`mask.all()`, to choose a path by: under `vmap` it is one answer for the whole batch."""
    return mask.all()


@everywhere.def_vmap
def _(size: int, mapped: list[bool], mask: Array) -> tuple[Array, bool]:
    # `vmap` would turn a mapped `cond` into both its branches.
    return everywhere(mask), False
