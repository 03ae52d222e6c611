"""The real and the imaginary part, and the conjugate.

Like every backward here, these are transposes, as JAX has them. `fvjp.grad` conjugates.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    broadcast_shapes,
    is_complex,
    op,
    require_floating,
    require_same_dtype,
    rule,
    wide,
)


def by_parts(function: Callable[[Array], Array], z: Array) -> Array:
    """`function` of each part. Unlike complex arithmetic, that makes no NaN of an infinity."""
    return lax.complex(function(z.real), function(z.imag))


def times_i(z: Array) -> Array:
    """`i·z`, exactly, with the signs of zeros."""
    return lax.complex(-z.imag, z.real)


def _require_complex(x: Array) -> None:
    if not is_complex(x.dtype):
        raise TypeError(f"input must be complex, not {x.dtype}")


def as_parts(**operands: Array) -> list[Array]:
    """Two real operands, given by their names, ready to make complex numbers of."""
    require_floating(**operands)
    require_same_dtype(**operands)
    broadcast_shapes(**operands)
    return [wide(x) for x in operands.values()]


@rule
def _complex(a: Array, b: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(a, b))


@_complex.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return g.real, -g.imag


@op(name="complex", method="none")
def complex_of(real: Array, imag: Array) -> Array:
    """`real + i·imag`. Half precision gives complex64.

    Backward: `Re g` and `−Im g`.
    """
    return _complex(*as_parts(real=real, imag=imag))


@rule
def _real(z: Array) -> Array:
    return z.real


@_real.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return g


@op(method="property", complex=True)
def real(input: Array) -> Array:
    """The real part. A real tensor is its own.

    Backward: `g`.
    """
    return _real(input) if is_complex(input.dtype) else input


@rule
def _imag(z: Array) -> Array:
    return z.imag


@_imag.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return lax.complex(jnp.zeros_like(g), -g)


@op(method="property", complex=True)
def imag(input: Array) -> Array:
    """The imaginary part of a complex tensor.

    Backward: `−i·g`.
    """
    _require_complex(input)
    return _imag(input)


@op(complex=True)
def isreal(input: Array) -> Array:
    """Where the imaginary part is 0.

    No gradient.
    """
    return input.imag == 0


@rule
def _conj(z: Array) -> Array:
    return z.conj()


@_conj.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return g.conj()


@op(aliases=["conj_physical"], complex=True)
def conj(input: Array) -> Array:
    """The complex conjugate. A real tensor is its own.

    Backward: `conj(g)`.
    """
    return _conj(input) if is_complex(input.dtype) else input


@rule
def _view_as_real(z: Array) -> Array:
    return jnp.stack([z.real, z.imag], -1)


@_view_as_real.backward
def _(g: Array, y: Array, z: Array) -> Array:
    return lax.complex(g[..., 0], -g[..., 1])


@op(method="none", complex=True)
def view_as_real(input: Array) -> Array:
    """The real and the imaginary part, in a new last dim of size 2.

    Backward: `g[..., 0] − i·g[..., 1]`.
    """
    _require_complex(input)
    return _view_as_real(input)


@rule
def _view_as_complex(pairs: Array) -> Array:
    return lax.complex(pairs[..., 0], pairs[..., 1])


@_view_as_complex.backward
def _(g: Array, y: Array, pairs: Array) -> Array:
    return jnp.stack([g.real, -g.imag], -1)


@op(method="none")
def view_as_complex(input: Array) -> Array:
    """Complex numbers, from their two parts in the last dim. Half precision gives complex64.

    Backward: `Re g` and `−Im g`, stacked.
    """
    require_floating(input=input)
    if input.shape[-1:] != (2,):
        raise ValueError(f"input must have a last dim of size 2, but it has shape {input.shape}")
    return _view_as_complex(input)
