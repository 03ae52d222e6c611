"""Activations are computed again when their cotangent arrives, and not kept."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.kernel import shapes_channels_last
from fvjp._core.recomputing import Use, recalled, renewed
from fvjp._jax import ChannelsLast, ClosedJaxpr, jaxpr_as_fun


@recalled.implement("cpu", when=lambda kept, g, *_, use, **__: g.size > 0 and use != "again")
def _(
    kept: Array, g: Array, operands: Sequence[Array], *, recipe: ClosedJaxpr, use: Use
) -> tuple[Array, Array]:
    def again(nan: Array, *operands: Array) -> Array:
        return jaxpr_as_fun(recipe)(*renewed(operands, nan))[0]

    # XLA drops barriers before it orders the work, so the NaN has to come from `g` itself.
    nan = g[(0,) * g.ndim] * jnp.nan
    traced = jax.make_jaxpr(again)(nan, *operands)
    return ChannelsLast(shapes_channels_last()).run(traced, nan, *operands)[0], g
