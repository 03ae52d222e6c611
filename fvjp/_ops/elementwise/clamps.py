"""Elementwise ops that pick one of a few values, and so have kinks."""

import jax.numpy as jnp
from jax import Array

from fvjp._core import (
    is_complex,
    is_floating,
    larger,
    op,
    result_type,
    rule,
    smaller,
)
from fvjp._ops.complex.parts import by_parts
from fvjp._ops.complex.polar_form import magnitude
from fvjp._ops.elementwise.operands import comparable, refuse_bool
from fvjp._ops.elementwise.rounding import signum


@rule(widen=False)
def _abs(x: Array) -> Array:
    return jnp.abs(x)


@_abs.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * signum(x)


@op(overflow="estimated", aliases=["absolute"], complex=True)
def abs(input: Array) -> Array:
    """`|input|`.

    Backward: `g·sign(x)`, which is 0 at 0 and at NaN; `g·conj(sgn(z))` for a complex number.
    """
    refuse_bool(input=input)
    return magnitude(input) if is_complex(input.dtype) else _abs(input)


def _share(g: Array, lost: Array, tied: Array) -> Array:
    return jnp.where(lost, 0, jnp.where(tied, g / 2, g))


@rule
def _maximum(a: Array, b: Array) -> Array:
    return larger(a, b)


@_maximum.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return _share(g, a < b, a == b), _share(g, b < a, a == b)


@op(overflow="estimated")
def maximum(input: Array, other: Array) -> Array:
    """The larger of `input` and `other`. NaN wins.

    Backward: `g` to the winner, and half to each at a tie.
    """
    return _maximum(*comparable(input=input, other=other)).astype(result_type(input, other))


@rule
def _minimum(a: Array, b: Array) -> Array:
    return smaller(a, b)


@_minimum.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return _share(g, a > b, a == b), _share(g, b > a, a == b)


@op(overflow="estimated")
def minimum(input: Array, other: Array) -> Array:
    """The smaller of `input` and `other`. NaN wins.

    Backward: `g` to the winner, and half to each at a tie.
    """
    return _minimum(*comparable(input=input, other=other)).astype(result_type(input, other))


@rule
def _clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    y = x if low is None else larger(x, low)
    return y if high is None else smaller(y, high)


@_clamp.backward
def _(g: Array, y: Array, x: Array, low: Array | None, high: Array | None) -> tuple[Array, ...]:
    floor = -jnp.inf if low is None else low
    ceiling = jnp.inf if high is None else high
    return (
        jnp.where((floor <= x) & (x <= ceiling), g, 0),
        jnp.where((x < floor) & (high is None or floor < high), g, 0),
        jnp.where(
            (x > ceiling)
            | (ceiling < floor)
            | ((x < floor) & (high is not None and floor == high)),
            g,
            0,
        ),
    )


@op(overflow="estimated", aliases=["clip"])
def clamp(input: Array, min: Array | None = None, max: Array | None = None) -> Array:
    """`input`, brought into `[min, max]`. Where `min` is above `max`, the result is `max`.

    Backward: `g` where `min ≤ x ≤ max`, the bounds included, and 0 elsewhere and at NaN. A bound
    that is a tensor gets `g` where it replaces `x`, and where both do, `max` gets it.
    """
    bounds = {name: x for name, x in {"min": min, "max": max}.items() if x is not None}
    if not bounds:
        raise ValueError("at least one of min and max must be given")
    x, *promoted = comparable(input=input, **bounds)
    y = _clamp(x, None if min is None else promoted[0], None if max is None else promoted[-1])
    return y.astype(result_type(input, *bounds.values()))


@op(overflow="estimated")
def clamp_min(input: Array, min: Array) -> Array:
    """`input`, raised to at least `min`.

    Backward: that of `clamp`.
    """
    return clamp(input, min=min)


@op(overflow="estimated")
def clamp_max(input: Array, max: Array) -> Array:
    """`input`, lowered to at most `max`.

    Backward: that of `clamp`.
    """
    return clamp(input, max=max)


@rule(widen=False)
def _nan_to_num(x: Array, *, nan: float, posinf: float, neginf: float) -> Array:
    stand_in = jnp.where(jnp.isnan(x), nan, jnp.where(x > 0, posinf, neginf))
    return jnp.where(jnp.isfinite(x), x, stand_in.astype(x.dtype))


@_nan_to_num.backward
def _(g: Array, y: Array, x: Array, **_: float) -> Array:
    return jnp.where(jnp.isfinite(x), g, 0)


@op(complex=True)
def nan_to_num(
    input: Array, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    """`input`, with numbers in place of NaN and the infinities: by default 0 and the extremes.

    Backward: `g` where `x` is finite, else 0.
    """
    if is_complex(input.dtype):
        return by_parts(lambda part: nan_to_num(part, nan, posinf, neginf), input)
    if not is_floating(input.dtype):
        return input
    largest = float(jnp.finfo(input.dtype).max)
    return _nan_to_num(
        input,
        nan=float(nan or 0),
        posinf=largest if posinf is None else float(posinf),
        neginf=-largest if neginf is None else float(neginf),
    )
