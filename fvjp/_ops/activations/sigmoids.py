"""The smooth activations, which are all made of one exponential.

Each slope is formed from the input: the output has rounded to its limit long before the slope
underflows.
"""

import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import (
    canonical_dim,
    is_complex,
    op,
    require_floating,
    rule,
)
from fvjp._ops.complex.polar_form import magnitude, sgn
from fvjp._ops.elementwise.form import elementwise
from fvjp._ops.elementwise.operands import as_float


def minus_abs(x: Array) -> Array:
    """`−|x|`. Beside a choice on `x < 0`, both sides of 0 stay smooth for higher derivatives.

    Of a complex number and its negative, it is the one whose real part is not positive.
    """
    return jnp.where(x.real < 0, x, -x)


def logistic_slope(x: Array) -> Array:
    return tanh_slope(x / 2) / 4


def tanh_slope(x: Array) -> Array:
    decay = jnp.exp(minus_abs(x))
    return jnp.square(2 * decay / (1 + decay * decay))


def log1p_exp(x: Array) -> Array:
    return jnp.where(x < 0, 0, x) + jnp.log1p(jnp.exp(minus_abs(x)))


@rule
def logistic(x: Array) -> Array:
    return lax.logistic(x)


@logistic.backward
def _(g: Array, y: Array, x: Array) -> Array:
    return g * logistic_slope(x)


@op(aliases=["special.expit"], complex=True)
def sigmoid(input: Array) -> Array:
    """`σ(x) = 1/(1 + e^−x)`.

    Backward: `g·σ(x)·σ(−x)`, from `x`, so that it lasts after `y` has rounded to 1.
    """
    return logistic(as_float(input))


@elementwise(lambda g, y, x: g * tanh_slope(x), complex=True)
def tanh(input: Array) -> Array:
    """The hyperbolic tangent.

    Backward: `g/cosh²(x)`, from `x`, so that it lasts after `y` has rounded to ±1.
    """
    return jnp.tanh(input)


@rule
def _softplus(x: Array, *, beta: float, threshold: float) -> Array:
    return jnp.where(beta * x > threshold, x, log1p_exp(beta * x) / beta)


@_softplus.backward
def _(g: Array, y: Array, x: Array, *, beta: float, threshold: float) -> Array:
    return g * jnp.where(beta * x > threshold, 1, logistic(beta * x))


@op
def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + e^(beta·x))/beta`, and `x` itself where `beta·x` is above `threshold`.

    Backward: `g·σ(beta·x)`, and `g` above the threshold.
    """
    require_floating(input=input)
    return _softplus(input, beta=beta, threshold=threshold)


@elementwise(lambda g, y, x: g * logistic(-x), integers=False)
def logsigmoid(input: Array) -> Array:
    """`log σ(x)`.

    Backward: `g·σ(−x)`.
    """
    return -log1p_exp(-input)


def _softsign_backward(g: Array, y: Array, x: Array) -> Array:
    if is_complex(x.dtype):
        direction, shrink = sgn(x), 1 / (1 + magnitude(x))
        # Along x the slope is shrink², and across it shrink.
        turned = g * direction
        along_and_across = lax.complex(turned.real * shrink, turned.imag) * direction.conj()
        return jnp.where(x == 0, g, along_and_across * shrink)
    # x·sign(x) is |x| with PyTorch's slope of 0 at 0.
    return g * jnp.square(1 / (1 + x * jnp.sign(x)))


@elementwise(_softsign_backward, complex=True)
def softsign(input: Array) -> Array:
    """`x/(1 + |x|)`.

    Backward: `g/(1 + |x|)²`.
    """
    return jnp.where(jnp.isinf(input), jnp.sign(input), input / (1 + jnp.abs(input)))


@rule
def _gate(a: Array, b: Array) -> Array:
    return a * logistic(b)


@_gate.backward
def _(g: Array, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    # By halves: a large `a` brings the product back into range after σ'(b) has left it.
    half = jnp.exp(minus_abs(b) / 2)
    root = half / (1 + half * half)
    return g * logistic(b), g * (a * root * root)


@op
def glu(input: Array, dim: int = -1) -> Array:
    """`a·σ(b)`, where `a` and `b` are the two halves of `input` along `dim`.

    Backward: `g·σ(b)` and `g·a·σ(b)·σ(−b)`.
    """
    require_floating(input=input)
    if input.ndim == 0:
        raise ValueError("input must have a dim to halve, but it is 0-d")
    dim = canonical_dim(dim, input.ndim)
    if input.shape[dim] % 2:
        raise ValueError(f"dim {dim} must have an even size, but input has shape {input.shape}")
    return _gate(*jnp.split(input, 2, dim))
