"""Extremes and products, each in one pass."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fvjp._backends.gpu.passes import reduced
from fvjp._core import Shape, is_floating
from fvjp._ops.reductions.prod import times_power_of_two, whole_product, whole_product_backward
from fvjp._ops.reductions.reducing import exponent_of, extreme, is_normal, is_winner


@extreme.implement("gpu", when=lambda x, **_: is_floating(x.dtype), shards=True)
def _(x: Array, *, dims: Shape, largest: bool) -> tuple[Array, Array]:
    def merged(a: list[Array], b: list[Array]) -> list[Array]:
        best = (lax.max if largest else lax.min)(a[0], b[0])
        return [best, jnp.add(*(jnp.where(is_winner(y, best), ties, 0) for y, ties in (a, b)))]

    start = [jnp.array(-jnp.inf if largest else jnp.inf, x.dtype), jnp.zeros((), x.dtype)]
    y, winners = reduced([x, jnp.ones_like(x)], start, merged, dims)
    return y, winners


class _Factor(NamedTuple):
    """`mantissa·2**exponent`, times so many zeros, infinities and NaNs. It cannot overflow."""

    mantissa: Array
    exponent: Array
    zeros: Array
    infinities: Array
    nans: Array

    @classmethod
    def of(cls, x: Array) -> "_Factor":
        exponent, sign = exponent_of(x), jnp.where(jnp.signbit(x), -1, 1)
        mantissa = jnp.where(is_normal(x), times_power_of_two(x, -exponent), sign)
        kinds = jnp.abs(x) < jnp.finfo(x.dtype).tiny, jnp.isinf(x), jnp.isnan(x)
        return cls(mantissa, exponent, *(kind.astype(jnp.int32) for kind in kinds))

    def times(self, other: "_Factor") -> "_Factor":
        mantissa = self.mantissa * other.mantissa
        carry = jnp.abs(mantissa) >= 2
        exponent, *counts = map(jnp.add, self[1:], other[1:])
        return _Factor(jnp.where(carry, mantissa / 2, mantissa), exponent + carry, *counts)

    def over(self, other: "_Factor") -> "_Factor":
        return _Factor(self.mantissa / other.mantissa, *map(jnp.subtract, self[1:], other[1:]))

    def value(self) -> Array:
        special = jnp.where(self.zeros > 0, 0.0, 1.0) * jnp.where(self.infinities > 0, jnp.inf, 1.0)
        special = jnp.where(self.nans > 0, jnp.nan, special)
        finite = times_power_of_two(self.mantissa, self.exponent)
        return jnp.where(special == 1, finite, self.mantissa * special)


def _product(x: Array, dim: int) -> _Factor:
    one: Any = _Factor(jnp.ones((), x.dtype), *[jnp.int32(0)] * 4)
    return reduced(_Factor.of(x), one, _Factor.times, (dim,))


@whole_product.implement("gpu", shards=True)
def _(x: Array, *, dim: int) -> Array:
    return _product(x, dim).value()


@whole_product_backward.implement("gpu", shards=True)
def _(g: Array, y: Array, x: Array, *, dim: int) -> Array:
    return g * _product(x, dim).over(_Factor.of(x)).value()
