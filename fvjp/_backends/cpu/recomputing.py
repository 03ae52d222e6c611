"""Activations are computed again when their cotangent arrives, and not kept."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._backends.cpu.native import are_native, loops_in
from fvjp._core.kernel import shapes_channels_last
from fvjp._core.recomputing import CHAIN_ENDS, Use, evaluate_chain, recalled, renewed
from fvjp._jax import ChannelsLast, ClosedJaxpr, jaxpr_as_fun

# A norm of channels, whose weight does not vary along the last dim as a layer norm's does.
CHAIN_ENDS["standardize_backward"] = lambda affine_shape, dims, centre: (
    centre and (0 in dims or (len(dims) > 1 and affine_shape[-1] == 1))
)


@evaluate_chain.implement("cpu", when=lambda operands, **_: are_native(operands))
def _(operands: Sequence[Array], **static: Any) -> Any:
    loops = loops_in("images.recipes")
    return loops.evaluate_chain(operands, **static) if loops else NotImplemented


@recalled.implement(
    "cpu",
    when=lambda kept, g, *_, use, **__: (kept if g is None else g).size > 0 and use != "again",
)
def _(
    kept: Array, g: Array | None, operands: Sequence[Array], *, jaxpr: ClosedJaxpr, use: Use
) -> Any:
    is_an_image = use != "fused" and kept.shape in shapes_channels_last()
    loops = loops_in("images.recipes") if is_an_image and are_native(kept) else None
    if loops and (found := loops.from_recipe(kept, g, operands, jaxpr)) is not None:
        return found, g
    if g is None:
        return NotImplemented

    def again(nan: Array, *operands: Array) -> Array:
        return jaxpr_as_fun(jaxpr)(*renewed(operands, nan))[0]

    # XLA drops barriers before it orders the work, so the NaN has to come from `g` itself.
    nan = g[(0,) * g.ndim] * jnp.nan
    traced = jax.make_jaxpr(again)(nan, *operands)
    return ChannelsLast(shapes_channels_last()).run(traced, nan, *operands)[0], g
