"""The parts of a floating-point number: its sign, its fraction, its exponent and its neighbours."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fvjp._core import clipped, is_floating, named_result, op, require_floating, rule
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import joined
from fvjp._ops.reductions.reducing import power_of_two


@op
def signbit(input: Array) -> Array:
    """Where the sign bit is set, as it is in `−0.0`.

    No gradient.
    """
    return jnp.signbit(input) if is_floating(input.dtype) else input < 0


@elementwise(lambda g, y, a, b: (g * jnp.where(jnp.signbit(b), -jnp.sign(a), jnp.sign(a)), None))
def copysign(input: Array, other: Array) -> Array:
    """The magnitude of `input`, with the sign bit of `other`.

    Backward: `g` where the sign stays, `−g` where it flips, and 0 at 0. `other` gets 0.
    """
    return jnp.copysign(input, other)


@elementwise(lambda g, y, x: g, integers=False)
def frac(input: Array) -> Array:
    """`input − trunc(input)`.

    Backward: `g`.
    """
    return input - jnp.trunc(input)


@rule(widen=False)
def _nextafter(a: Array, b: Array) -> Array:
    return jnp.nextafter(a, b)


@_nextafter.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, None]:
    return g, None


@op
def nextafter(input: Array, other: Array) -> Array:
    """The float next to `input` in the direction of `other`.

    Backward: `g` to `input`, also where the two are equal and PyTorch has 0. `other` gets 0.
    """
    a, b = joined(input=input, other=other)
    require_floating(input=a)
    return _nextafter(a, b)


def _times_power_of_two(x: Array, exponent: Array) -> Array:
    """`x·2^exponent`, by factors that are each in range and all lead the same way."""
    whole, reach = jnp.trunc(exponent.real), -jnp.finfo(x.dtype).minexp
    x = x * jnp.exp(math.log(2) * jnp.where(jnp.isinf(whole), exponent, exponent - whole))
    for _ in range(3):  # Three factors lead from one end of the range past the other.
        part = clipped(whole, -reach, reach)
        x, whole = x * power_of_two(part.astype(jnp.int32), whole.dtype), whole - part
    return x


def _ldexp_backward(g: Array, y: Array, x: Array, exponent: Array) -> tuple[Array, Array]:
    # A large result is halved first, since it overflows before its product with ln 2 does.
    halved = (abs(y) > 1).astype(exponent.real.dtype)
    return ldexp(g, exponent), g * (ldexp(x, exponent - halved) * ((1 + halved) * math.log(2)))


@elementwise(_ldexp_backward, complex=True)
def ldexp(input: Array, other: Array) -> Array:
    """`input·2^other`: exact for whole exponents, also where the power alone is out of range.

    Backward: `ldexp(g, other)` and `g·y·ln 2`.
    """
    return _times_power_of_two(input, other)


@named_result
class FloatParts(NamedTuple):
    """A float as `mantissa·2^exponent`."""

    mantissa: Array
    exponent: Array


@rule
def _frexp(x: Array) -> FloatParts:
    return FloatParts(*jnp.frexp(x))


@_frexp.backward
def _(g: FloatParts, y: FloatParts, x: Array) -> Array:
    return ldexp(g.mantissa, -y.exponent)


@op
def frexp(input: Array) -> FloatParts:
    """`(mantissa, exponent)`, the inverse of `ldexp`. The mantissa's magnitude is in `[1/2, 1)`.

    Backward: `g/2^exponent`.
    """
    require_floating(input=input)
    return _frexp(input)
