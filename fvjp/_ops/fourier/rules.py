"""The three kinds of transform. Each is linear, so its backward saves nothing.

A real signal's spectrum is Hermitian, and only the first half of the last of `dims` is stored.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.lax import FftType

from fvjp._core import Shape, complex_dtype, rule

_MOST_DIMS = 3
"""That `lax.fft` transforms at once."""


def _over(x: Array, kind: FftType, dims: Shape, sizes: Shape) -> Array:
    last = range(-len(dims), 0)
    return jnp.moveaxis(lax.fft(jnp.moveaxis(x, dims, last), kind, sizes), last, dims)


def _sizes(x: Array, dims: Shape) -> Shape:
    return tuple(x.shape[dim] for dim in dims)


def _whole(z: Array, dims: Shape, kind: FftType) -> Array:
    for start in range(0, len(dims), _MOST_DIMS):
        some = dims[start : start + _MOST_DIMS]
        z = _over(z, kind, some, _sizes(z, some))
    return z


def _to_half(x: Array, dims: Shape) -> Array:
    others, some = dims[:-_MOST_DIMS], dims[-_MOST_DIMS:]
    return _whole(_over(x, FftType.RFFT, some, _sizes(x, some)), others, FftType.FFT)


def _from_half(z: Array, dims: Shape, length: int) -> Array:
    others, some = dims[:-_MOST_DIMS], dims[-_MOST_DIMS:]
    z = _whole(z, others, FftType.IFFT)
    return _over(z, FftType.IRFFT, some, (*_sizes(z, some[:-1]), length))


def _scaled(x: Array, scale: float) -> Array:
    return x if scale == 1 else x * scale


def _copies(half: Array, dim: int, length: int) -> Array:
    """How many frequencies of the whole spectrum each one of the half stands for."""
    k = lax.broadcasted_iota(int, (half.shape[dim], *[1] * (half.ndim - 1 - dim)), 0)
    return jnp.where((k == 0) | (2 * k == length), 1, 2).astype(half.real.dtype)


@rule
def complex_transform(z: Array, *, dims: Shape, inverse: bool, scale: float) -> Array:
    z = z.astype(complex_dtype(z.dtype))
    return _scaled(_whole(z, dims, FftType.IFFT if inverse else FftType.FFT), scale)


@complex_transform.backward
def _(g: Array, y: Array, z: Array, *, dims: Shape, inverse: bool, scale: float) -> Array:
    # The transform's matrix is symmetric.
    return complex_transform.forward(g, dims=dims, inverse=inverse, scale=scale)


@rule
def real_transform(x: Array, *, dims: Shape, scale: float) -> Array:
    return _scaled(_to_half(x, dims), scale)


@real_transform.backward
def _(g: Array, y: Array, x: Array, *, dims: Shape, scale: float) -> Array:
    length = x.shape[dims[-1]]
    weights = scale * math.prod(_sizes(x, dims)) / _copies(g, dims[-1], length)
    return _from_half(lax.complex(g.real * weights, -g.imag * weights), dims, length)


@rule
def inverse_real_transform(z: Array, *, dims: Shape, length: int, scale: float) -> Array:
    return _scaled(_from_half(z.astype(complex_dtype(z.dtype)), dims, length), scale)


@inverse_real_transform.backward
def _(g: Array, y: Array, z: Array, *, dims: Shape, length: int, scale: float) -> Array:
    half = _to_half(g, dims)
    weights = scale / math.prod(_sizes(g, dims)) * _copies(half, dims[-1], length)
    return lax.complex(half.real * weights, -half.imag * weights)
