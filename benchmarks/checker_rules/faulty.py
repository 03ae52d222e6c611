"""Rules with one planted fault each. Most are right on their example."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, softmax
from jax.scipy.stats import norm as gaussian

from benchmarks.checker_rules import parts
from benchmarks.checker_rules.entry import (
    POSITIVE,
    SQUARE,
    Entry,
    X,
    Y,
    entry,
    normal,
    paired,
    uniform,
)
from benchmarks.checker_rules.parts import mean, norm, relu, row_max, softplus, total


@jax.custom_vjp
def stale_forward(x: Array) -> Array:
    return jnp.sin(x)


stale_forward.defvjp(lambda x: (jnp.sin(x) + 0.01, x), lambda x, g: (g * jnp.cos(x),))


@jax.custom_jvp
def cube(x: Array) -> Array:
    return x**3


cube.defjvps(lambda t, y, x: 3 * x * jnp.abs(x) * t)


def tanh_gelu_slope(x: Array) -> Array:
    return jax.vmap(jax.vmap(jax.grad(jax.nn.gelu)))(x)


def prod(x: Array) -> Array:
    return x.prod(-1, keepdims=True)


def std(x: Array) -> Array:
    return x.std(-1, keepdims=True)


FORMULAS = {
    "sign flipped": entry(jnp.cos, lambda g, y, x: g * jnp.sin(x)),
    "factor of 2 missing": entry(jnp.square, lambda g, y, x: g * x),
    "half a percent off": entry(jnp.tanh, lambda g, y, x: 1.005 * g * (1 - y * y)),
    "half a percent off, in bfloat16": entry(
        jnp.sin, lambda g, y, x: g * jnp.cos(x) * 1.005, X.astype(jnp.bfloat16)
    ),
    "half a percent off, after a cast to float32": entry(
        lambda x: jnp.exp(x.astype(jnp.float32)).astype(x.dtype), lambda g, y, x: 0.995 * g * y
    ),
    "wrong by a thousand, on tiny gradients": entry(
        lambda x: 1e-9 * jnp.sin(x), lambda g, y, x: 1e-12 * g * jnp.cos(x)
    ),
    "small argument wrong beside a large one": entry(
        lambda a, b: 1e4 * a + 1e-3 * b, lambda g, y, a, b: (1e4 * g, 2e-3 * g), X, Y
    ),
    "variance divides by n - 1": entry(
        lambda x: x.var(-1, keepdims=True),
        lambda g, y, x: 2 * g * (x - mean(x)) / 199,
        normal(2, 200),
    ),
    "softmax keeps only the diagonal": entry(softmax, lambda g, y, x: g * y * (1 - y)),
    "exact gelu with the tanh form's slope": entry(
        lambda x: x * gaussian.cdf(x), lambda g, y, x: g * tanh_gelu_slope(x)
    ),
    "matmul gradient transposed": entry(
        jnp.matmul, lambda g, y, a, b: (g @ b.T, g.T @ a), SQUARE, normal(4, 4, seed=1)
    ),
    "gradients swapped": entry(jnp.multiply, lambda g, y, a, b: (g * a, g * b), X, Y),
    "second argument forgotten": entry(jnp.multiply, lambda g, y, a, b: (g * b, None), X, Y),
    "broadcast averaged, not summed": entry(
        jnp.add, lambda g, y, a, b: (g, g.mean(0)), X, normal(4)
    ),
    "cumsum not reversed": entry(lambda x: x.cumsum(-1), lambda g, y, x: g.cumsum(-1)),
    "sort permutes the wrong way": entry(
        jnp.sort, lambda g, y, x: g[jnp.argsort(x)], normal(7, seed=2)
    ),
    "second result ignored": entry(lambda x: (jnp.sin(x), jnp.cos(x)), lambda g, y, x: g[0] * y[1]),
    "last of 5000 entries dropped": entry(
        jnp.sin, lambda g, y, x: (g * jnp.cos(x)).at[-1].set(0), normal(5000)
    ),
    "straight-through rounding": entry(jnp.round, lambda g, y, x: g),
    "forward pass differs from the function": Entry(stale_forward, (X,)),
    "gradient of the wrong shape": entry(jnp.add, lambda g, y, a, b: (g, g), X, normal(4)),
    "gradient of the wrong dtype": entry(jnp.sin, lambda g, y, x: jnp.float16(g * jnp.cos(x))),
    "input saved in bfloat16": entry(
        jnp.sin, lambda g, y, x: g * jnp.cos(x.astype(jnp.bfloat16).astype(x.dtype))
    ),
}

OUTSIDE_THE_STRUCTURE = {
    "log-determinant assumes symmetry": entry(
        lambda a: jnp.linalg.slogdet(a)[1],
        lambda g, y, a: g * jnp.linalg.inv(a),
        SQUARE @ SQUARE.T + np.eye(4, dtype=np.float32),
    ),
}
"""Right on matrices like the example, to which the search keeps. These get a note and pass."""

REGIONS = {
    "custom_jvp wrong for negative inputs": Entry(cube, (POSITIVE,)),
    "elu wrong for negative inputs": entry(
        jax.nn.elu, lambda g, y, x: g * jnp.where(x > 0, 1, y), POSITIVE
    ),
    "clip lets everything through": entry(lambda x: jnp.clip(x, -5, 5), lambda g, y, x: g),
    "relu6 forgets its ceiling": entry(jax.nn.relu6, lambda g, y, x: g * (x > 0)),
    "threshold of 6.1 for 6": entry(jax.nn.relu6, lambda g, y, x: g * ((x > 0) & (x < 6.1))),
    "huber with another delta": entry(
        parts.huber, lambda g, y, x: g * jnp.clip(x, -1.3, 1.3), X / 4
    ),
    "layer norm forgets eps": entry(
        parts.layer_norm, lambda g, y, x: parts.layer_norm_backward(g, y, x, eps=0)
    ),
    "eps added to a denominator": entry(jnp.log, lambda g, y, x: g / (x + 1e-7), POSITIVE),
    "slope clipped at 1000": entry(jnp.square, lambda g, y, x: g * jnp.clip(2 * x, -1000, 1000)),
    "series used far from zero": entry(jnp.sin, lambda g, y, x: g * (1 - x * x / 2), X / 100),
    "mask forgotten": entry(
        lambda x, mask: x * mask, lambda g, y, x, mask: (g, None), X, np.ones(X.shape, bool)
    ),
    "masked mean of an empty row": entry(
        parts.masked_mean, lambda g, y, x, mask: (g * mask / total(mask), None), X, parts.PADDING
    ),
    "ignored label forgotten": entry(
        parts.surprise,
        lambda g, y, *args: (g * parts.surprise_slope(*args), None),
        X,
        np.arange(1, 4),
    ),
    "repeated indices overwrite": entry(
        lambda x, i: x[i],
        lambda g, y, x, i: (jnp.zeros_like(x).at[i].set(g), None),
        normal(6, 2),
        np.array([4, 0, 2]),
    ),
}

KINKS = {
    "max counts ties twice": entry(row_max, lambda g, y, x: g * (x == y)),
    "max drops ties": entry(row_max, lambda g, y, x: g * (x == y) * (total(x == y) == 1)),
    "max halves any tie, even of three": entry(
        row_max, lambda g, y, x: g * (x == y) / jnp.minimum(total(x == y), 2)
    ),
    "min counts ties over the whole array": entry(
        lambda x: x.min(0), lambda g, y, x: g * (x == y) * y.size / (x == y).sum()
    ),
    "global max of 10,000 counts ties twice": entry(
        jnp.max, lambda g, y, x: g * (x == y), normal(100, 100)
    ),
    "maximum gives a tie to both": entry(
        jnp.maximum, lambda g, y, a, b: (g * (a >= b), g * (b >= a)), X, Y
    ),
    "minimum gives a tie to neither": entry(
        jnp.minimum, lambda g, y, a, b: (g * (a < b), g * (b < a)), X, Y
    ),
    "leaky relu drops zero": entry(
        lambda x: jnp.where(x > 0, x, 0.2 * x), lambda g, y, x: g * ((x > 0) + 0.2 * (x < 0))
    ),
    "leaky relu adds both sides at zero": entry(
        lambda x: jnp.where(x > 0, x, 0.2 * x), lambda g, y, x: g * ((x >= 0) + 0.2 * (x <= 0))
    ),
    "huber drops its threshold": entry(
        parts.huber,
        lambda g, y, x: g * (x * (jnp.abs(x) < 1.35) + 1.35 * jnp.sign(x) * (jnp.abs(x) > 1.35)),
    ),
    "softplus is 0 at zero, as autodiff says": entry(
        softplus, lambda g, y, x: g * jnp.where(x == 0, 0, sigmoid(x))
    ),
    "top two found by value": entry(
        lambda x: total(lax.top_k(x, 2)[0]), lambda g, y, x: g * (x >= lax.top_k(x, 2)[0][:, 1:])
    ),
    "largest magnitude counts ties twice": entry(
        lambda x: row_max(jnp.abs(x)),
        lambda g, y, x: g * jnp.sign(x) * (jnp.abs(x) == y),
    ),
    "product is 0 at a zero": entry(prod, lambda g, y, x: g * y / jnp.where(x == 0, 1, x)),
    "product divides by a zero": entry(prod, lambda g, y, x: g * y / x),
    "abs is NaN at zero": entry(jnp.abs, lambda g, y, x: g * x / y),
    "norm is NaN on a row of zeros": entry(norm, lambda g, y, x: g * x / y),
    "std is NaN on constant rows": entry(std, lambda g, y, x: g * (x - mean(x)) / (4 * y)),
    "distance is NaN between equal points": entry(
        lambda a, b: norm(a - b), lambda g, y, a, b: (g * (a - b) / y, g * (b - a) / y), X, Y
    ),
    "power divides by its base": entry(lambda x: x**3, lambda g, y, x: 3 * g * y / x),
    "sinc is NaN at zero": entry(jnp.sinc, lambda g, y, x: g * (jnp.cos(jnp.pi * x) - y) / x),
}

RANGE = {
    "softplus overflows": entry(softplus, lambda g, y, x: g * jnp.exp(x) / (1 + jnp.exp(x))),
    "sigmoid overflows for negative inputs": entry(
        lambda x: 1 / (1 + jnp.exp(-x)), lambda g, y, x: g * jnp.exp(-x) / (1 + jnp.exp(-x)) ** 2
    ),
    "logsumexp does not subtract the maximum": entry(
        parts.logsumexp, lambda g, y, x: g * jnp.exp(x) / total(jnp.exp(x))
    ),
    "hypot squares its arguments": entry(
        jnp.hypot,
        lambda g, y, a, b: tuple(g * x / jnp.sqrt(a * a + b * b + (y == 0)) for x in (a, b)),
        X,
        Y,
    ),
    "softplus overflows in float16": entry(
        softplus,
        lambda g, y, x: g * jnp.exp(jnp.minimum(x, 30)) / (1 + jnp.exp(jnp.minimum(x, 30))),
        X.astype(np.float16),
    ),
    "variance from raw moments": entry(
        parts.layer_norm,
        lambda g, y, x: (
            (g - mean(g) - y * mean(g * y)) * lax.rsqrt(relu(mean(x * x) - mean(x) ** 2) + 1e-5)
        ),
    ),
}

COTANGENTS = {
    "cotangent ignored": entry(lambda x: jnp.sum(x * x), lambda g, y, x: 2 * x),
    "cotangent clipped": entry(jnp.sin, lambda g, y, x: jnp.clip(g, -100, 100) * jnp.cos(x)),
    "small cotangents flushed": entry(
        jnp.sin, lambda g, y, x: jnp.where(jnp.abs(g) < 1e-7, 0, g) * jnp.cos(x)
    ),
    "cotangent's sign lost": entry(lambda x: jnp.exp(x).sum(), lambda g, y, x: abs(g) * jnp.exp(x)),
    "cotangent rescaled by its own size": entry(
        jnp.sin, lambda g, y, x: (g / abs(g).max()) * jnp.cos(x) * abs(g).max()
    ),
}

HIDDEN = {
    "callback half a percent off": entry(
        parts.on_host(np.sin), lambda g, y, x: 1.005 * g * jnp.cos(x)
    ),
    "callback wrong for negative inputs": entry(parts.on_host(np.abs), lambda g, y, x: g, POSITIVE),
    "callback NaN at zero": entry(parts.on_host(np.abs), lambda g, y, x: g * x / y),
    "while loop's root off by a percent": entry(
        parts.newton_sqrt, lambda g, y, x: 0.505 * g / y, POSITIVE
    ),
    "fixed point differentiates one step": entry(
        parts.fixed_point, lambda g, y, x: g * (1 - y * y)
    ),
    "bisection with the inverse slope": entry(
        parts.bisect, lambda g, y, x: g * (2 - jnp.tanh(y) ** 2)
    ),
    "wrong inside jit, scan, cond and checkpoint": Entry(
        parts.recurrent(paired(jnp.tanh, lambda g, y, x: g * (1 - y * jnp.abs(y)))),
        (uniform(0.1, 1, 5, 3),),
    ),
    "a model's pool counts ties twice": Entry(
        *parts.small_cnn(lambda g, y, x: parts.spread(g) * (x == parts.spread(y)))
    ),
    "one leaf of a pytree wrong": entry(
        lambda p: p["a"] * jnp.sin(p["b"][0]),
        lambda g, y, p: {"a": g * jnp.sin(p["b"][0]), "b": [g * jnp.cos(p["b"][0])]},
        {"a": X, "b": [Y]},
    ),
}

FAULTY = {
    "formula": FORMULAS | OUTSIDE_THE_STRUCTURE,
    "region": REGIONS,
    "kink or singularity": KINKS,
    "range": RANGE,
    "cotangent": COTANGENTS,
    "opaque or nested": HIDDEN,
}
