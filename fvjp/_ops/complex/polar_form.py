"""A complex number as a magnitude and a direction.

No square of a part is formed, so the gradients are right for huge and tiny numbers. At 0 they are
0, as in PyTorch.
"""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import is_complex, larger, op, rounded, rule, smaller
from fvjp._ops.complex.parts import as_parts, by_parts, times_i
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.elementwise.rounding import sign
from fvjp._ops.reductions.reducing import exponent_of, power_of_two


def _direction_and_closeness(z: Array) -> tuple[Array, Array]:
    """`z/|z|` and `1/|z|`, which are both 0 at 0."""
    is_zero = z == 0
    a, b = jnp.where(is_zero, 1, z.real), z.imag
    # A power of two, which rounds nothing and has no derivative, brings the parts near 1.
    shrink = power_of_two(-exponent_of(lax.stop_gradient(larger(abs(a), abs(b)))), a.dtype)
    a, b = rounded(a * shrink), rounded(b * shrink)
    scale = jnp.where(is_zero, 0, lax.rsqrt(a * a + b * b))
    return lax.complex(a * scale, b * scale), scale * shrink


def _angle_backward(g: Array, z: Array) -> Array:
    """`−i·g/z`, for a real `g`."""
    direction, closeness = _direction_and_closeness(z)
    return by_parts(lambda part: g * (part * closeness), -times_i(direction.conj()))


@rule
def _sgn(z: Array) -> Array:
    return _direction_and_closeness(z)[0]


@_sgn.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return _angle_backward(-(g * y).imag, z)


@op(overflow="marked", complex=True)
def sgn(input: Array) -> Array:
    """`z/|z|`, and 0 at 0. For real numbers it is `sign`.

    Backward: `i·Im(g·y)/z`, and 0 at 0 and for real numbers.
    """
    return _sgn(input) if is_complex(input.dtype) else sign(input)


@rule
def magnitude(z: Array) -> Array:
    # Not `jnp.abs`, which XLA may compute twice with different rounding: a maximum of magnitudes
    # would then equal none of them, and lose its gradient.
    a, b = abs(z.real), abs(z.imag)
    big, small = larger(a, b), smaller(a, b)
    length = big * jnp.sqrt(1 + jnp.where(big == small, 1, jnp.square(small / big)))
    return jnp.where(jnp.isinf(z), jnp.inf, length)


@magnitude.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return by_parts(lambda part: g * part, _sgn(z).conj())


@rule
def _angle(z: Array) -> Array:
    if is_complex(z.dtype):
        return jnp.arctan2(z.imag, z.real)
    return jnp.where(jnp.isnan(z), z, jnp.where(z < 0, jnp.pi, 0))


@_angle.backward
def _(g: Array, y: Array, z: Array) -> Array | None:
    return _angle_backward(g, z) if is_complex(z.dtype) else None


@op(complex=True)
def angle(input: Array) -> Array:
    """The angle from the positive real axis, from −π to π. A negative real number has π.

    Backward: `−i·g/z`, and 0 at 0 and for real numbers.
    """
    return _angle(as_float(input))


@rule
def _polar(radius: Array, turn: Array) -> Array:
    return lax.complex(radius * jnp.cos(turn), radius * jnp.sin(turn))


@_polar.backward
def _(g: Array, y: Array, radius: Array, turn: Array) -> tuple[Array, Array]:
    turned = g * lax.complex(jnp.cos(turn), jnp.sin(turn))
    return turned.real, -radius * turned.imag


@op(method="none")
def polar(abs: Array, angle: Array) -> Array:
    """`abs·e^(i·angle)`. Half precision gives complex64.

    Backward: `Re(g·e^(i·angle))` and `−Im(g·y)`, also where `abs` is 0 or negative.
    """
    return _polar(*as_parts(abs=abs, angle=angle))
