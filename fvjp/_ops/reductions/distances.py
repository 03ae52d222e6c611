"""Vector norms, and the distances and similarities that are built on them."""

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    DType,
    Shape,
    as_dtype,
    broadcast_shapes,
    canonical_dims,
    is_complex,
    kernel,
    larger,
    op,
    promote,
    reduced_dims,
    require_floating,
    require_inexact,
    require_same_dtype,
    result_type,
    rounded,
    rule,
    wide,
)
from fvjp._ops.complex.parts import view_as_real
from fvjp._ops.complex.polar_form import magnitude
from fvjp._ops.linalg.spectra.polar import nuclear_norm
from fvjp._ops.reductions.moments import moments
from fvjp._ops.reductions.reducing import Dims, cast, count, extreme, is_normal, kept
from fvjp._ops.reductions.sums import sum


def _length(x: Array, p: float, dims: Shape) -> Array:
    """The `p`-norm with its dims kept, scaled so that no power overflows or vanishes."""
    if p == 2:
        found = moments(x, dims, centre=False)
        return jnp.sqrt(found.square * count(x, dims)) * found.unit
    size = jnp.abs(x)
    if p in (0, 1):
        return ((x != 0).astype(x.dtype) if p == 0 else size).sum(dims, keepdims=True)
    reach, _ = extreme(size, dims=dims, largest=p > 0)
    if math.isinf(p):
        return reach
    unit = lax.stop_gradient(jnp.where(is_normal(reach), reach, 1))
    return (rounded(size / unit) ** p).sum(dims, keepdims=True) ** (1 / p) * unit


def _slope(x: Array, length: Array, p: float, dims: Shape) -> Array:
    """The gradient of the `p`-norm: `sign(x)·(|x|/length)^(p − 1)`, and 0 at zeros."""
    if p in (0, 1):
        return jnp.sign(x) * p
    if math.isinf(p):
        signs = jnp.sign(x) * (jnp.abs(x) == length)
        return signs / larger(jnp.abs(signs).sum(dims, keepdims=True), 1)
    flat = (length == 0) if p == 2 else (length == 0) | (x == 0)
    ratio = jnp.where(flat, 1, x) / jnp.where(length == 0, 1, length)
    return jnp.where(flat, 0, ratio if p == 2 else jnp.sign(ratio) * jnp.abs(ratio) ** (p - 1))


@rule
def _norm(x: Array, *, p: float, dims: Shape) -> Array:
    return _length(x, p, dims)


@_norm.backward
def _(g: Array, y: Array, x: Array, *, p: float, dims: Shape) -> Array:
    return g * _slope(x, y, p, dims)


def in_dtype(x: Array, dtype: DType | None) -> Array:
    """`x` in the `dtype` that a norm is asked to compute in."""
    if dtype is not None and is_complex(as_dtype(dtype)) != is_complex(x.dtype):
        raise TypeError(
            f"dtype {as_dtype(dtype)} and the input, of {x.dtype}, must both be real or complex"
        )
    x = cast(x, dtype)
    require_inexact(dtype=x)
    return x


@op(aliases=["linalg.vector_norm"], complex=True)
def vector_norm(
    x: Array,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Array:
    """`(Σ|x|^ord)^(1/ord)` over `dim`; the count of nonzeros for 0, and the extremes for `±inf`.

    Backward: `g·sign(x)·(|x|/y)^(ord − 1)`, and 0 at zeros. Ties share it for `±inf`. Huge and
    tiny entries neither overflow nor vanish.
    """
    require_inexact(x=x)
    x, dims = in_dtype(x, dtype), reduced_dims(dim, x.ndim)
    if is_complex(x.dtype):
        if ord == 2:  # Of the parts, since a magnitude has a kink at 0 that this norm has not.
            return kept(vector_norm(view_as_real(x), 2, (*dims, -1)), x, dims, keepdim)
        x = magnitude(x)
    if count(x, dims):
        # A norm overflows half precision long before its gradient does.
        return kept(_norm(wide(x), p=ord, dims=dims), x, dims, keepdim).astype(x.dtype)
    if ord < 0 or ord == math.inf:
        raise ValueError(f"the {ord}-norm of no entries is undefined, and x has shape {x.shape}")
    return sum(x, dims, keepdim)


@op(complex=True)
def norm(
    input: Array,
    p: float | Literal["fro", "nuc"] | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Array:
    """`torch.norm`: `vector_norm`, or with `"nuc"` the sum of a matrix's singular values.

    Backward: that of `vector_norm`, or `g·U·Vᴴ`.
    """
    require_inexact(input=input)
    if p != "nuc":
        return vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)
    x = in_dtype(input, dtype)
    dims = tuple(range(x.ndim)) if dim is None else canonical_dims(dim, x.ndim)
    if len(dims) != 2:
        raise ValueError(f"the nuclear norm is over two dims, not {dims} of shape {x.shape}")
    return kept(nuclear_norm(jnp.moveaxis(x, dims, (-2, -1))), x, dims, keepdim)


@rule
def _divide(x: Array, length: Array) -> Array:
    return x / length


@_divide.backward
def _(g: Array, y: Array, x: Array, length: Array) -> tuple[Array, Array]:
    return g / length, -(g / length) * y


@op(complex=True)
def normalize(input: Array, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Array:
    """`x / max(norm(x), eps)` over `dim`.

    Backward: those of `div`, `clamp_min` and `vector_norm`.
    """
    require_inexact(input=input)
    x = wide(input)
    length = vector_norm(x, p, dim, keepdim=True)
    return _divide(x, jnp.where(length < eps, eps, length)).astype(input.dtype)


@op
def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    """The dot product along `dim` of `x1` and `x2`, each divided by `max(norm, eps)`.

    Backward: those of `div` and `vector_norm`. As in PyTorch, the floor `eps` changes a norm's
    value and still lets its gradient through.
    """
    shape = broadcast_shapes(x1=x1, x2=x2)
    dtype = result_type(x1, x2)
    x1, x2 = promote(x1, x2)
    require_floating(x1=x1)
    if eps < 0:
        raise ValueError(f"eps must not be negative, but it is {eps}")

    def direction(x: Array) -> Array:
        x = jnp.broadcast_to(wide(x), shape)
        length = vector_norm(x, 2, dim, keepdim=True)
        floored = eps + (length - lax.stop_gradient(length))
        return rounded(_divide(x, jnp.where(length < eps, floored, length)))

    return sum(direction(x1) * direction(x2), dim).astype(dtype)


def _differences(x1: Array, x2: Array) -> Array:
    return x1[..., :, None, :] - x2[..., None, :, :]


@rule
def _cdist(x1: Array, x2: Array, *, p: float) -> Array:
    differences = _differences(x1, x2)
    return _length(differences, p, (differences.ndim - 1,))[..., 0]


@kernel
def cdist_backward(g: Array, y: Array, x1: Array, x2: Array, *, p: float) -> tuple[Array, Array]:
    pulls = g[..., None] * _slope(_differences(x1, x2), y[..., None], p, (-1,))
    return pulls.sum(-2), -pulls.sum(-3)


@_cdist.backward
def _(g: Array, y: Array, x1: Array, x2: Array, *, p: float) -> tuple[Array, Array]:
    return cdist_backward(g, y, x1, x2, p=p)


@op
def cdist(
    x1: Array,
    x2: Array,
    p: float = 2.0,
    compute_mode: Literal[
        "use_mm_for_euclid_dist_if_necessary",
        "use_mm_for_euclid_dist",
        "donot_use_mm_for_euclid_dist",
    ] = "use_mm_for_euclid_dist_if_necessary",
) -> Array:
    """The `p`-norm distance between each row of `x1` and each row of `x2`.

    In every `compute_mode` it is formed from the differences, so near points keep their digits.

    Backward: that of `vector_norm` for each difference, and 0 between equal points.
    """
    require_floating(x1=x1, x2=x2)
    require_same_dtype(x1=x1, x2=x2)
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ValueError(
            f"x1 of shape {x1.shape} and x2 of shape {x2.shape} must be matrices, or batches of "
            "them, with the same number of columns"
        )
    if p < 0:
        raise ValueError(f"p must not be negative, but it is {p}")
    try:
        jnp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    except ValueError:
        raise ValueError(
            f"the batch dims of x1 of shape {x1.shape} and x2 of shape {x2.shape} do not broadcast"
        ) from None
    return _cdist(wide(x1), wide(x2), p=p if x1.shape[-1] else 1).astype(x1.dtype)
