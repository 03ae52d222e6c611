"""Activations are computed again when their cotangent arrives, and not kept."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core.recomputing import Use, recalled, renewed
from fvjp._jax import ClosedJaxpr, jaxpr_as_fun


@recalled.implement("gpu", when=lambda kept, g, *_, **__: g is not None and g.size > 0, shards=True)
def _(
    kept: Array, g: Array, operands: Sequence[Array], *, jaxpr: ClosedJaxpr, use: Use
) -> tuple[Array, Array]:
    # A barrier on the operands themselves would keep their other readers from sharing the pass.
    if use == "stored":  # One on `g` would keep a bias's gradient out of the kernel that makes `g`.
        nan = g[(0,) * g.ndim] * jnp.nan
    else:
        g, nan = lax.optimization_barrier((g, jnp.float32(jnp.nan)))
    return jaxpr_as_fun(jaxpr)(*renewed(operands, nan))[0], g
