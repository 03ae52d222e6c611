"""Rounding to whole numbers, and division with a remainder."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    NA,
    Fault,
    has_na,
    is_floating,
    op,
    require_floating,
    rule,
)
from fvjp._jax import is_traced
from fvjp._ops.elementwise.operands import joined, refuse_bool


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


@op(aliases=["fix"])
def trunc(input: Array) -> Array:
    """`input` without its fraction.

    Backward: 0.
    """
    return _to_whole(input, jnp.trunc)


def exact_quotient(a: Array, b: Array | float) -> Array:
    """The correctly rounded quotient. XLA would multiply by a constant divisor's reciprocal."""
    return a / jnp.where(jnp.isnan(a), a, b)


@rule
def _round(x: Array, *, decimals: int) -> Array:
    if decimals == 0:
        return jnp.rint(x)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return jnp.rint(exact_quotient(x, scale)) * scale
    return jnp.where(jnp.isinf(x * scale), x, exact_quotient(jnp.rint(x * scale), scale))


@_round.backward
def _(g: Array, y: Array, x: Array, *, decimals: int) -> None:
    return None


@op(aliases=["special.round"])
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


@op(overflow="marked")
def sign(input: Array) -> Array:
    """−1, 0 or 1. NaN gives 0.

    Backward: 0.
    """
    if has_na(input.dtype):
        return jnp.where(input == NA, NA, signum(input))
    return input if input.dtype == jnp.bool_ else _staircase(input, steps=signum)


def _divmod(a: Array, b: Array, down: bool) -> tuple[Array, Array]:
    """A whole quotient and its remainder. They agree, where a rounded `a/b` might not."""
    a, b = jnp.broadcast_arrays(a, b)
    if not is_floating(a.dtype):
        return _lowered(lax.div(a, b), lax.rem(a, b), b, down)
    # Small operands are scaled up, or a subnormal remainder would be taken for none.
    lift = jnp.where((abs(a) < 1) & (abs(b) < 1), 2.0**64, 1).astype(a.dtype)
    a, b = a * lift, b * lift
    rest = lax.rem(a, b)
    quotient, rest = _lowered(jnp.rint((a - rest) / b), rest, b, down)
    return jnp.where(b == 0, a / b, quotient), rest / lift


def _lowered(quotient: Array, rest: Array, b: Array, down: bool) -> tuple[Array, Array]:
    """From a quotient that was rounded toward zero to one rounded down, if `down`."""
    overshoots = down & (rest != 0) & ((rest < 0) != (b < 0))
    return jnp.where(overshoots, quotient - 1, quotient), jnp.where(overshoots, rest + b, rest)


@rule
def _rounded_quotient(a: Array, b: Array, *, down: bool) -> Array:
    if is_floating(a.dtype) and not down:
        return jnp.trunc(exact_quotient(a, b))
    return _divmod(a, b, down)[0]


@_rounded_quotient.backward
def _(g: Array, y: Array, a: Array, b: Array, *, down: bool) -> tuple[None, None]:
    return None, None


@rule
def _remainder(a: Array, b: Array, *, down: bool) -> Array:
    return _divmod(a, b, down)[1]


@_remainder.backward
def _(g: Array, y: Array, a: Array, b: Array, *, down: bool) -> tuple[Array, Array]:
    return g, -g * lax.stop_gradient(_divmod(a, b, down)[0])


def refuse_integer_zero(input: Array, other: Array) -> Fault | None:
    if _is_float(input) or _is_float(other):
        return None
    error = ValueError("integer division by zero: other holds a 0")
    if is_traced(other):
        return Fault(lambda: other == 0, error)
    if not np.all(np.asarray(other)):
        raise error
    return None


def _is_float(x: Array | float) -> bool:
    return isinstance(x, float) if isinstance(x, int | float) else x.dtype.kind not in "biu"


def _divisible(input: Array, other: Array) -> list[Array]:
    a, b = joined(input=input, other=other)
    refuse_bool(input=a)
    return [a, b]


def rounded_quotient(input: Array, other: Array, down: bool) -> Array:
    return _rounded_quotient(*_divisible(input, other), down=down)


@op(check=refuse_integer_zero, overflow="estimated")
def remainder(input: Array, other: Array) -> Array:
    """What is left of `input` after division by `other`, with the sign of `other`.

    Backward: `g` and `−g·floor(input/other)`.
    """
    return _remainder(*_divisible(input, other), down=True)


@op(check=refuse_integer_zero, overflow="estimated")
def fmod(input: Array, other: Array) -> Array:
    """What is left of `input` after division by `other`, with the sign of `input`.

    Backward: `g` and `−g·trunc(input/other)`.
    """
    return _remainder(*_divisible(input, other), down=False)
