"""Ways to spare a large array a pass through memory on the CPU."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from fvjp._core.kernel import Kernel, shapes_channels_last
from fvjp._jax import channels_first, channels_last, everywhere, fill, pick

_SHORTCUT_SIZE = 1 << 15
"""Below this many elements a pass costs microseconds, and a second formula only compile time."""


def unshared(use: str, *arrays: Any) -> tuple[Any, ...]:
    """The arrays, as values that XLA's CPU backend cannot match with those of another `use`.

    It computes equal expressions once and then has to store the result, even that of a broadcast,
    and even from the forward pass until the backward. One that has a single reader is instead
    fused into that reader and never reaches memory. This copies nothing.
    """
    # Equal barriers would be merged too, so each carries a tag. XLA removes a tag that only one
    # barrier reads, which is why it goes through two.
    tag = np.uint32(zlib.crc32(use.encode()))
    for _ in range(2):
        arrays, _ = jax.lax.optimization_barrier((arrays, tag))
    return arrays


def not_inlined(function: Callable[..., Array], *arrays: Any) -> Array:
    """`function(*arrays)`, as a call that XLA does not inline.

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


Quick = Callable[..., tuple[Array, Callable[[], Any]]]


def shortcut(
    kernel: Kernel[Any, Any],
    otherwise: Callable[..., Any] | None = None,
) -> Callable[[Quick], Quick]:
    """Give `kernel` a body that takes a cheaper formula wherever that is as good.

    The decorated function returns a mask of where its formula holds, and a function that finishes
    the work. If the mask is false anywhere, the call goes to `otherwise`, by default the formula.
    """

    def register(quick: Quick) -> Quick:
        @kernel.implement("cpu", min_size=_SHORTCUT_SIZE, shards=True)
        def _(*args: Any, **static: Any) -> Any:
            holds, finish = quick(*args, **static)
            # Images enter the branch in the layout that they have, or XLA would copy them.
            are_images = [x.shape in shapes_channels_last() for x in args]
            images = [*map(channels_last, pick(args, are_images))]

            def careful() -> Any:
                turned = map(channels_first, jax.lax.optimization_barrier(images))
                return (otherwise or kernel.formula)(*fill(args, are_images, turned), **static)

            return jax.lax.cond(everywhere(holds), finish, careful)

        return quick

    return register
