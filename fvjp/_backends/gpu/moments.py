"""The mean and the spread in one pass or two, where the formula takes three."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.gpu.passes import reduced, sums
from fvjp._core import Shape, wide, widened
from fvjp._ops.reductions.moments import Moments, scaled_moments
from fvjp._ops.reductions.reducing import count

_NOISE = 64
"""A difference of two sums that is within this many rounding errors is taken for 0."""
_SAMPLED = 16
"""The mean of one entry in 16 is within four standard deviations of the whole mean, whatever the
data. So a variance that is taken about it loses at most four bits, and usually none."""


@scaled_moments.implement("gpu", shards=True)
def _(x: Array, *, dims: Shape, centre: bool, floor: float) -> Moments:
    if centre and dims != (x.ndim - 1,):
        return _in_two_passes(x, dims, floor)
    return _in_one_pass(x, dims, centre, floor)


def _in_two_passes(x: Array, dims: Shape, floor: float) -> Moments:
    """The first finds a pivot and a unit, and the second adds up the deviations from that."""
    size, info = count(x, dims), jnp.finfo(x.dtype)
    zero = jnp.zeros((), x.dtype)
    # Powers of two with a normal reciprocal, so that dividing by the largest is exact.
    powers = jnp.minimum(lax.reduce_precision(abs(x), info.nexp, mantissa_bits=0), 1 / info.tiny)
    least = zero + 2.0 ** math.floor(math.log2(max(floor, float(info.tiny))))
    pivot, unit = reduced(
        (x / size, powers), (zero, least), lambda a, b: (a[0] + b[0], jnp.maximum(a[1], b[1])), dims
    )
    scaled = (x - pivot) / unit
    rest, about_pivot = (total / size for total in sums([scaled, scaled * scaled], dims))
    square, rest = about_pivot - rest * rest, rest * unit
    # Constant data must deviate by exactly 0, in a unit beside which `floor` does not vanish.
    is_constant = (square < _NOISE * info.eps * about_pivot) | ((about_pivot == 0) & (rest == 0))
    constant = Moments(pivot + rest, zero, zero + (floor or 1), zero)
    return jax.tree.map(
        partial(jnp.where, is_constant), constant, Moments(pivot, rest, unit, square)
    )


def _units(dtype: Any, floor: float) -> tuple[list[float], float]:
    """The units in which to add up squares, and the total below which the smallest is needed.

    As in Blue's method for a norm, one of three fixed units suits any data.
    """
    bits = jnp.finfo(dtype).maxexp
    large, least = 2.0 ** round(0.7 * bits), 2.0 ** -round(0.47 * bits)
    return [1.0, large] + [1 / large] * (floor**2 < least), least


class _Part(NamedTuple):
    """Some of the entries. Their mean is `pivot + rest`, as in `Moments`."""

    size: Array
    pivot: Array
    rest: Array
    squares: list[Array]
    """The sum of their squared deviations, in each unit."""


def _merged(a: _Part, b: _Part, units: list[float]) -> _Part:
    """Chan, Golub and LeVeque's update, from the larger part's mean."""
    # In halves, since the difference of two means may overflow.
    half_gap = (b.pivot / 2 - a.pivot / 2) + (b.rest - a.rest) / 2
    size, from_a = a.size + b.size, a.size >= b.size
    share = jnp.minimum(a.size, b.size) / jnp.maximum(size, 1)
    start = jnp.where(from_a, a.pivot, b.pivot)
    step = jnp.where(from_a, a.rest + half_gap * (2 * share), b.rest - half_gap * (2 * share))
    pivot, weight = start + step, 4 * jnp.maximum(a.size, b.size) * share
    gaps = [half_gap / unit for unit in units]
    # A gap to an empty part has no weight, and may be infinite in the smallest unit.
    between = [jnp.where(share == 0, 0, gap * weight * gap) for gap in gaps]
    squares = [of_a + of_b + more for of_a, of_b, more in zip(a.squares, b.squares, between)]
    return _Part(size, pivot, (start - pivot) + step, squares)


def _in_one_pass(x: Array, dims: Shape, centre: bool, floor: float) -> Moments:
    units, least = _units(x.dtype, floor)
    if centre:
        zeros = jnp.zeros_like(x)
        each = _Part(zeros + 1, x, zeros, [zeros] * len(units))
        nothing = jax.tree.map(lambda _: jnp.zeros((), x.dtype), each)
        _, pivot, rest, squares = reduced(each, nothing, partial(_merged, units=units), dims)
    else:
        squares = [jnp.square(x / unit).sum(dims, keepdims=True) for unit in units]
        pivot = rest = jnp.zeros_like(squares[0])
    unit, square = jnp.ones_like(pivot), squares[0]
    for needed, other, total in zip((~(square < math.inf), square < least), units[1:], squares[1:]):
        unit, square = jnp.where(needed, other, unit), jnp.where(needed, total, square)
    return Moments(pivot, rest, unit, square / count(x, dims))


def hides_underflow(x: Array, eps: float) -> bool:
    """Whether a variance that underflows is nothing beside `eps`."""
    return eps >= _units(widened(x.dtype), 0)[1]


def about_a_sample(x: Array, dims: Shape) -> Moments:
    """One pass over two dims or more, about the mean of a slice. Tiny squares underflow.

    XLA fuses only two such sums, so one number holds the squares in either of two units: it is
    negative in the large one. All differences are halved, or they might overflow.
    """
    along = max(dims[1:], key=x.shape.__getitem__)  # The first may be split over devices.
    sample = wide(lax.slice_in_dim(x, 0, math.ceil(x.shape[along] / _SAMPLED), axis=along))
    start = (sample / (2 * count(sample, dims))).sum(dims, keepdims=True)
    large, size, zero = _units(start.dtype, 0)[0][1], count(x, dims), jnp.zeros((), start.dtype)

    def added(a: Array, b: Array) -> Array:
        # Divided twice, since the unit's square is out of range.
        moved = (jnp.maximum(a / large, 0) + jnp.maximum(b / large, 0)) / large
        fits = (jnp.minimum(a, b) >= 0) & (a + b < math.inf)
        return jnp.where(fits, a + b, jnp.minimum(a, 0) + jnp.minimum(b, 0) - moved)

    gaps = wide(x) / 2 - start
    squares = jnp.where(gaps * gaps < math.inf, gaps * gaps, -jnp.square(gaps / large))
    share = 2.0 ** size.bit_length()  # Exact, and the sum cannot overflow.
    step, total = reduced(
        (gaps / share, squares), (zero, zero), lambda a, b: (a[0] + b[0], added(a[1], b[1])), dims
    )
    step, about_start = step * (share / size), abs(total) / size
    unit = jnp.where(total < 0, large, zero + 1)
    square, pivot = about_start - jnp.square(step / unit), start + step
    rest, noise = (start - pivot) + step, _NOISE * jnp.finfo(start.dtype).eps
    # Constant data must deviate by exactly 0, in a unit beside which `eps` does not vanish.
    is_flat = square <= noise * about_start
    rest = jnp.where(is_flat & (abs(rest) < noise * abs(step)), 0, rest)
    unit, square = jnp.where(is_flat, 1, 2 * unit), jnp.where(is_flat, 0, square)
    return Moments(2 * pivot, 2 * rest, unit, square)
