"""The slopes of GELU and SiLU, computed in the backward pass.

A slope shares its costliest terms with the forward pass. XLA would compute those once, and keep
them until the backward: as much memory again as the input.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from fvjp._ops.activations.self_gated import gated_slope, normal_gated_slope


def _anew(formula: Callable[..., Array], x: Array, **static: Any) -> Array:
    # The same values, which XLA cannot tell. Unlike a barrier, this fuses with its neighbours.
    return formula(jnp.where(jnp.isnan(x), jnp.nan, x), **static)


for _slope in (gated_slope, normal_gated_slope):
    _slope.implement("gpu", shards=True)(partial(_anew, _slope.formula))
