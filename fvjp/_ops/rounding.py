"""Rounding to whole numbers, and division with a remainder."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_floating, op, require_floating, rule
from fvjp._ops.operands import joined, refuse_bool


@rule
def _staircase(x: Array, *, steps: Callable[[Array], Array]) -> Array:
    return steps(x)


@_staircase.backward
def _(g: Array, y: Array, x: Array, *, steps: Callable[[Array], Array]) -> None:
    return None


def _to_whole(x: Array, steps: Callable[[Array], Array]) -> Array:
    refuse_bool(input=x)
    return _staircase(x, steps=steps) if is_floating(x.dtype) else x


@op
def floor(input: Array) -> Array:
    """The whole number at or below `input`.

    Backward: 0.
    """
    return _to_whole(input, jnp.floor)


@op
def ceil(input: Array) -> Array:
    """The whole number at or above `input`.

    Backward: 0.
    """
    return _to_whole(input, jnp.ceil)


@op
def trunc(input: Array) -> Array:
    """`input` without its fraction.

    Backward: 0.
    """
    return _to_whole(input, jnp.trunc)


def _divide(a: Array, b: Array | float) -> Array:
    """The correctly rounded quotient. XLA would multiply by a constant divisor's reciprocal."""
    return a / jnp.where(jnp.isnan(a), a, b)


@rule
def _round(x: Array, *, decimals: int) -> Array:
    if decimals == 0:
        return jnp.rint(x)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return jnp.rint(_divide(x, scale)) * scale
    return jnp.where(jnp.isinf(x * scale), x, _divide(jnp.rint(x * scale), scale))


@_round.backward
def _(g: Array, y: Array, x: Array, *, decimals: int) -> None:
    return None


@op
def round(input: Array, *, decimals: int = 0) -> Array:
    """`input` rounded to `decimals` places. A half goes to the even neighbour.

    Backward: 0.
    """
    refuse_bool(input=input)
    if decimals:
        require_floating(input=input)
    return _round(input, decimals=decimals) if is_floating(input.dtype) else input


def signum(x: Array) -> Array:
    """−1, 0 or 1, and 0 at NaN."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@op
def sign(input: Array) -> Array:
    """−1, 0 or 1. NaN gives 0.

    Backward: 0.
    """
    return input if input.dtype == jnp.bool_ else _staircase(input, steps=signum)


def _overshoots(rest: Array, b: Array) -> Array:
    """Where the quotient toward zero, which left `rest`, is above the quotient rounded down."""
    return (rest != 0) & ((rest < 0) != (b < 0))


def _whole_quotient(a: Array, b: Array, down: bool) -> Array:
    """How many times `b` was taken from `a` to leave the remainder. `a/b` can round past it."""
    rest = lax.rem(*jnp.broadcast_arrays(a, b))
    if is_floating(a.dtype):
        quotient = jnp.rint(_divide(a - rest, b))
    else:
        quotient = lax.div(*jnp.broadcast_arrays(a, b))
    return quotient - _overshoots(rest, b).astype(a.dtype) if down else quotient


@rule
def _rounded_quotient(a: Array, b: Array, *, down: bool) -> Array:
    if not is_floating(a.dtype):
        return _whole_quotient(a, b, down)
    if not down:
        return jnp.trunc(_divide(a, b))
    return jnp.where(b == 0, jnp.floor(a / b), _whole_quotient(a, b, down))


@_rounded_quotient.backward
def _(g: Array, y: Array, a: Array, b: Array, *, down: bool) -> tuple[None, None]:
    return None, None


def rounded_quotient(a: Array, b: Array, *, down: bool) -> Array:
    refuse_bool(input=a)
    return _rounded_quotient(a, b, down=down)


@rule
def _remainder(a: Array, b: Array, *, down: bool) -> Array:
    rest = lax.rem(*jnp.broadcast_arrays(a, b))
    return jnp.where(_overshoots(rest, b), rest + b, rest) if down else rest


@_remainder.backward
def _(g: Array, y: Array, a: Array, b: Array, *, down: bool) -> tuple[Array, Array]:
    a, b = lax.stop_gradient((a, b))
    return g, -g * jnp.where(b == 0, a / b, _whole_quotient(a, b, down))


@op
def remainder(input: Array, other: Array) -> Array:
    """What is left of `input` after division by `other`, with the sign of `other`.

    Backward: `g` and `−g·floor(input/other)`.
    """
    a, b = joined(input=input, other=other)
    refuse_bool(input=a)
    return _remainder(a, b, down=True)


@op
def fmod(input: Array, other: Array) -> Array:
    """What is left of `input` after division by `other`, with the sign of `input`.

    Backward: `g` and `−g·trunc(input/other)`.
    """
    a, b = joined(input=input, other=other)
    refuse_bool(input=a)
    return _remainder(a, b, down=False)
