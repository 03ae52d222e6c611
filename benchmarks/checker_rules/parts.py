"""Forwards and formulas that the faulty and the sound rules share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.checker_rules.entry import Function, normal, paired


def total(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


def mean(x: Array) -> Array:
    return x.mean(-1, keepdims=True)


def row_max(x: Array) -> Array:
    return x.max(-1, keepdims=True)


def norm(x: Array) -> Array:
    return jnp.sqrt(total(x * x))


def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


def softplus(x: Array) -> Array:
    return relu(x) + jnp.log1p(jnp.exp(-jnp.abs(x)))


def logsumexp(x: Array) -> Array:
    return jax.nn.logsumexp(x, -1, keepdims=True)


def huber(x: Array, delta: float = 1.35) -> Array:
    return jnp.where(jnp.abs(x) <= delta, x * x / 2, delta * (jnp.abs(x) - delta / 2))


def layer_norm(x: Array) -> Array:
    return (x - mean(x)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def layer_norm_backward(g: Array, y: Array, x: Array, eps: float = 1e-5) -> Array:
    return (g - mean(g) - y * mean(g * y)) * lax.rsqrt(x.var(-1, keepdims=True) + eps)


def share(g: Array, winners: Array) -> Array:
    return g * winners / total(winners).astype(g.dtype)


def on_host(function: Function) -> Callable[[Array], Array]:
    """An elementwise NumPy function, which autodiff cannot enter."""
    return lambda x: jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def newton_sqrt(a: Array) -> Array:
    """Never returns for a negative input."""
    return lax.while_loop(
        lambda y: jnp.abs(y * y - a).max() > 1e-6, lambda y: (y + a / y) / 2, jnp.ones_like(a)
    )


def fixed_point(x: Array) -> Array:
    """The z with z = tanh(z / 2 + x)."""
    return lax.fori_loop(0, 30, lambda _, z: jnp.tanh(z / 2 + x), jnp.zeros_like(x))


def bisect(x: Array) -> Array:
    """The y with y + tanh(y) = x. Autodiff sees only the ends of the first bracket."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = middle + jnp.tanh(middle) > x
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    return lax.fori_loop(0, 50, halve, (x - 1, x + 1))[0]


def pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def spread(y: Array) -> Array:
    return y.repeat(2, 2).repeat(2, 3)


def pool_backward(g: Array, y: Array, x: Array) -> Array:
    winners = (x == spread(y)).astype(x.dtype)
    counts = lax.reduce_window(winners, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return winners * spread(g / counts)


PADDING = np.arange(4) < np.array([[4], [2], [3]])


def masked_mean(x: Array, mask: Array) -> Array:
    return total(x * mask) / jnp.maximum(total(mask), 1)


def surprise(x: Array, labels: Array) -> Array:
    """Cross-entropy, with PyTorch's label for a row to ignore."""
    found = -total(jax.nn.log_softmax(x) * jax.nn.one_hot(labels, x.shape[-1]))
    return jnp.where(labels[:, None] == -100, 0, found)


def surprise_slope(x: Array, labels: Array) -> Array:
    return jax.nn.softmax(x) - jax.nn.one_hot(labels, x.shape[-1])


def small_cnn(backward_of_pool: Function) -> tuple[Function, tuple[Any, ...]]:
    """A loss with three rules in it, and its arguments."""
    activate = paired(relu, lambda g, y, x: g * (x > 0))
    shrink, normalise = paired(pool, backward_of_pool), paired(layer_norm, layer_norm_backward)

    def loss(params: dict[str, Array], images: Array, labels: Array) -> Array:
        hidden = lax.conv(images, params["filters"], (1, 1), "SAME") + params["bias"]
        features = normalise(shrink(activate(hidden)).reshape(len(images), -1))
        scores = jax.nn.log_softmax(features @ params["weight"])
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    params = {"filters": normal(3, 1, 3, 3), "bias": normal(3, 1, 1), "weight": normal(27, 5)}
    return loss, (params, normal(4, 1, 6, 6, seed=1), jnp.array([0, 3, 1, 4]))


def recurrent(cell: Function) -> Function:
    """`cell` under `jit`, `scan`, `cond` and `checkpoint` at once."""

    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = lax.cond(x[0] > -1e9, jax.checkpoint(cell), jnp.sin, h / 2 + x)
        return h, h

    return jax.jit(lambda xs: lax.scan(step, jnp.zeros(xs.shape[1:], xs.dtype), xs)[1])
