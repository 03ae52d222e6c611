"""Activations that keep less for the backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.gpu.copies import anew, is_half
from fvjp._ops.activations.rectifiers import hardtanh_backward, hardtanh_forward
from fvjp._ops.activations.self_gated import gated_backward, normal_gated_backward


def _from_a_copy(formula: Callable[..., Array], g: Array, x: Array, **static: Any) -> Array:
    """A slope shares its costliest terms with the forward pass, and XLA would keep those."""
    return formula(g, anew(x), **static)


for _kernel in (gated_backward, normal_gated_backward):
    _kernel.implement("gpu", shards=True)(partial(_from_a_copy, _kernel.formula))


def _have_one_dtype(*arrays: Array) -> bool:
    return len({x.dtype for x in arrays}) == 1


def _is_wide(x: Array, *_: Array) -> bool:
    """In half precision XLA stores the masked cotangent, which is no smaller than the mask."""
    return not is_half(x)


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")


def _differs(y: Array, bound: Array) -> Array:
    """1 or 0, as a word. The sign does not count beside a bound of 0."""
    sign = _bits(jnp.where(bound == 0, -jnp.zeros_like(bound), 0))
    return jnp.minimum((_bits(y) ^ _bits(bound)) & ~sign, 1)


@hardtanh_forward.implement("gpu", when=_have_one_dtype, pays=_is_wide, shards=True)
def _(x: Array, low: Array, high: Array) -> Array:
    """This reads `x` once, so XLA finds it cheap enough to compute again wherever it is needed."""
    return lax.clamp(low, x, high)


@hardtanh_backward.implement("gpu", when=_have_one_dtype, pays=_is_wide, shards=True)
def _(g: Array, y: Array, low: Array, high: Array) -> Array:
    """Without bools. XLA would store those for a norm's two passes, which can each compute them."""
    return lax.bitcast_convert_type(_bits(g) * _differs(y, low) * _differs(y, high), g.dtype)
