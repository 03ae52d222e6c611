"""The activations that pull small inputs to a constant. All of them pass NaN on."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import check_values, op, poison, require_floating, rule
from fvjp._ops.activations.sigmoids import tanh
from fvjp._ops.creation.factories import check_fill
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import comparable, factor, refuse_bool
from fvjp._ops.indexing.masking import masked_fill

_FRACTION_REACH = 2
_FRACTION_DEPTHS = {32: 7, 64: 13}
"""By a float's bits, the levels of `tanh`'s continued fraction that are exact within that reach."""


def _at_most(x: Array, name: str, bound: Array | float) -> Array:
    if jnp.ndim(bound):
        raise ValueError(f"{name} must be a number, not a tensor of shape {jnp.shape(bound)}")
    return jnp.less_equal(*comparable(input=x, **{name: bound}))


@op(check=check_fill, overflow="estimated")
def threshold(
    input: Array, threshold: Array | float, value: Array | float, inplace: bool = False
) -> Array:
    """`value` where `x ≤ threshold`, else `x`.

    Backward: 0 where `x ≤ threshold`, else `g`.
    """
    refuse_bool(input=input)
    return masked_fill(input, _at_most(input, "threshold", threshold), value)


@op
def hardshrink(input: Array, lambd: Array | float = 0.5) -> Array:
    """0 where `|x| ≤ lambd`, else `x`.

    Backward: 0 where `|x| ≤ lambd`, else `g`.
    """
    require_floating(input=input)
    return masked_fill(input, _at_most(jnp.abs(input), "lambd", lambd), 0.0)


@rule
def _softshrink(x: Array, lambd: Array) -> Array:
    return jnp.where(jnp.abs(x) <= lambd, 0, x - jnp.sign(x) * lambd)


@_softshrink.backward
def _(g: Array, y: Array, x: Array, lambd: Array) -> tuple[Array, Array]:
    passed = jnp.where(jnp.abs(x) <= lambd, 0, g)
    return passed, -passed * jnp.sign(x)


@op(check=lambda lambd: check_values(lambda x: x < 0, "lambd must not be negative", lambd))
def softshrink(input: Array, lambd: Array | float = 0.5) -> Array:
    """`x` moved towards 0 by `lambd`, and 0 where `|x| ≤ lambd`.

    Backward: 0 where `|x| ≤ lambd`, else `g`, and `−g·sign(x)` to a `lambd` that is a tensor.
    """
    require_floating(input=input)
    lambd = factor("lambd", lambd, input)
    return _softshrink(input, poison(lambd, lambd < 0)).astype(input.dtype)


@elementwise(lambda g, y, x: g * jnp.square(tanh(x)), complex=True)
def tanhshrink(input: Array) -> Array:
    """`x − tanh(x)`, which keeps its digits near 0, where it is `x³/3`.

    Backward: `g·tanh²(x)`.
    """
    is_near = jnp.abs(input) < _FRACTION_REACH
    x = jnp.where(is_near, input, 0)
    # Lambert's fraction: tanh(x) = x/(1 + r), with r = x²/(3 + x²/(5 + ...)).
    r = jnp.zeros_like(x)
    for level in range(_FRACTION_DEPTHS[jnp.finfo(x.dtype).bits], 0, -1):
        r = x * x / (2 * level + 1 + r)
    return jnp.where(is_near, x * r / (1 + r), input - jnp.tanh(input))
