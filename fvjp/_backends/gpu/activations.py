"""Activations that keep less for the backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from fvjp._backends.gpu import recomputing
from fvjp._backends.gpu.copies import anew
from fvjp._core import is_floating
from fvjp._ops.activations.rectifiers import hardtanh_forward
from fvjp._ops.activations.self_gated import gated_slope, normal_gated_slope


def _from_a_copy(formula: Callable[..., Array], x: Array, **static: Any) -> Array:
    """A slope shares its costliest terms with the forward pass, and XLA would keep those."""
    return formula(anew(x), **static)


for _slope in (gated_slope, normal_gated_slope):
    _slope.implement("gpu", shards=True)(partial(_from_a_copy, _slope.formula))


@hardtanh_forward.implement("gpu", when=lambda x, *_: is_floating(x.dtype), shards=True)
def _(x: Array, low: Array, high: Array) -> Array:
    return recomputing.offered(hardtanh_forward.formula(x, low, high))
