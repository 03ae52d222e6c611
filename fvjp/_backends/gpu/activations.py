"""Activations that keep less for the backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from fvjp._backends.gpu.copies import anew
from fvjp._ops.activations.self_gated import gated_backward, normal_gated_backward


def _from_a_copy(formula: Callable[..., Array], g: Array, x: Array, **static: Any) -> Array:
    """A slope shares its costliest terms with the forward pass, and XLA would keep those."""
    return formula(g, anew(x), **static)


for _kernel in (gated_backward, normal_gated_backward):
    _kernel.implement("gpu", shards=True)(partial(_from_a_copy, _kernel.formula))
