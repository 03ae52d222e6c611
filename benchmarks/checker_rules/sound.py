"""Rules that are right, on functions that tempt a checker into a false alarm."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import one_hot, sigmoid, softmax
from jax.scipy.special import xlogy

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
from benchmarks.checker_rules.parts import mean, norm, relu, row_max, share, softplus, total

TIED = np.array([[1, 1, 0, -2], [0, 0, 0, 0], [3, -1, 3, 3]], np.float32)


def nonzero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def median(x: Array) -> Array:
    return jnp.sort(x)[..., x.shape[-1] // 2, None]


def product_of_others(x: Array) -> Array:
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), 1, x[..., None, :]).prod(-1)


def cosine_ratio_slope(x: Array) -> Array:
    """The derivative of (1 - cos x) / x², with its series where that cancels."""
    far = jnp.sin(x) / x**2 - 4 * jnp.sin(x / 2) ** 2 / x**3
    return jnp.where(jnp.abs(x) < 0.1, -x / 12 + x**3 / 180, far)


def two_layers_backward(g: Array, y: Array, x: Array, w: Array, v: Array) -> tuple[Array, ...]:
    hidden = (g @ v.T) * (x @ w > 0)
    return hidden @ w.T, x.T @ hidden, relu(x @ w).T @ g


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def leaky(x: Array, slope: float) -> Array:
    return jnp.maximum(x, slope * x)


leaky.defvjp(
    lambda x, slope: (leaky(x, slope), x), lambda slope, x, g: (jnp.where(x > 0, g, slope * g),)
)


def masked_dropout(inputs: dict[str, Any]) -> dict[str, Array]:
    scale = paired(jnp.multiply, lambda g, y, a, b: (g * b, g * a))
    keep = jax.random.bernoulli(inputs["key"], 0.7, inputs["x"].shape) & inputs["mask"]
    kept = scale(inputs["x"], keep / 0.7)
    return {"kept": kept[: inputs["rows"]], "best": kept.argmax()}


rectify = paired(relu, lambda g, y, x: g * (x > 0))
square_root = paired(jnp.sqrt, lambda g, y, x: g / (2 * y))

KINKS = {
    "relu, 0 at zero": Entry(rectify, (TIED,)),
    "relu, 1 at zero": entry(relu, lambda g, y, x: g * (x >= 0), TIED),
    "relu, 0.3 at zero": entry(relu, lambda g, y, x: g * jnp.heaviside(x, 0.3), TIED),
    "abs, 0 at zero": entry(jnp.abs, lambda g, y, x: g * jnp.sign(x), TIED),
    "clip passes its bounds": entry(
        lambda x: jnp.clip(x, -1, 1), lambda g, y, x: g * (jnp.abs(x) <= 1), TIED
    ),
    "hard sigmoid": entry(
        lambda x: jnp.clip(0.2 * x + 0.5, 0, 1), lambda g, y, x: 0.2 * g * (jnp.abs(x) < 2.5)
    ),
    "max shares ties": entry(row_max, lambda g, y, x: share(g, x == y), TIED),
    "max takes the first": entry(
        row_max, lambda g, y, x: g * one_hot(x.argmax(-1), x.shape[-1]), TIED
    ),
    "max takes the last": entry(
        row_max, lambda g, y, x: g * one_hot(x[..., ::-1].argmax(-1), x.shape[-1])[..., ::-1], TIED
    ),
    "max of 10,000 takes the first": entry(
        jnp.max, lambda g, y, x: g * one_hot(x.argmax(), x.size), normal(10_000)
    ),
    "max by sorting shares ties": entry(
        lambda x: jnp.sort(x)[:, -1:], lambda g, y, x: share(g, x == y), normal(2, 60)
    ),
    "median shares ties": entry(median, lambda g, y, x: share(g, x == y), normal(3, 21)),
    "sort, ties in reverse": entry(
        jnp.sort, lambda g, y, x: g[jnp.argsort(jnp.argsort(x[::-1]))][::-1], normal(9)
    ),
    "maximum gives a tie to the first": entry(
        jnp.maximum, lambda g, y, a, b: (g * (a >= b), g * (a < b)), X, Y
    ),
    "weighted sum of kinks": entry(
        lambda x: jnp.sum(Y * jnp.clip(x, 0, 1)), lambda g, y, x: g * Y * ((x >= 0) & (x < 1))
    ),
    "largest magnitude": entry(
        lambda x: row_max(jnp.abs(x)), lambda g, y, x: jnp.sign(x) * share(g, jnp.abs(x) == y)
    ),
    "huber": entry(parts.huber, lambda g, y, x: g * jnp.clip(x, -1.35, 1.35)),
    "floor": entry(jnp.floor, lambda g, y, x: 0 * g, TIED),
    "hard threshold, which jumps": entry(
        lambda x: jnp.where(x > 1, x, 0), lambda g, y, x: g * (x >= 1), TIED
    ),
    "two fused layers": entry(
        lambda x, w, v: relu(x @ w) @ v, two_layers_backward, X, normal(4, 16), normal(16, 2)
    ),
    "identity made of two relus": Entry(lambda x: rectify(x) - rectify(-x), (TIED,)),
}

SINGULARITIES = {
    "norm, 0 at zero": entry(norm, lambda g, y, x: g * x / nonzero(y), TIED),
    "norm, guarded by 1e-12": entry(norm, lambda g, y, x: g * x / jnp.maximum(y, 1e-12), TIED),
    "std, 0 on constant rows": entry(
        lambda x: x.std(-1, keepdims=True),
        lambda g, y, x: g * (x - mean(x)) / nonzero(x.shape[-1] * y),
    ),
    "product of the others": entry(
        lambda x: x.prod(-1, keepdims=True), lambda g, y, x: g * product_of_others(x), TIED
    ),
    "sqrt": Entry(square_root, (POSITIVE,)),
    "cube root": entry(jnp.cbrt, lambda g, y, x: g * y / (3 * x)),
    "log near zero": entry(jnp.log, lambda g, y, x: g / x, POSITIVE * 1e-5),
    "x log x": entry(lambda x: xlogy(x, x), lambda g, y, x: g * (jnp.log(x) + 1), POSITIVE),
    "arccos near 1": entry(
        jnp.arccos, lambda g, y, x: -g * lax.rsqrt(1 - x * x), uniform(0.999, 0.9999, 5)
    ),
    "division": entry(jnp.divide, lambda g, y, a, b: (g / b, -g * a / b**2), X, Y),
    "atan2": entry(
        jnp.arctan2, lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)), X, Y
    ),
    "unit vector": entry(lambda x: x / norm(x), lambda g, y, x: (g - y * total(g * y)) / norm(x)),
    "matrix inverse": entry(jnp.linalg.inv, lambda g, y, a: -y.T @ g @ y.T, SQUARE),
    "sqrt behind a where, NaN for autodiff": entry(
        lambda x: jnp.where(x > 0, jnp.sqrt(x), 0),
        lambda g, y, x: jnp.where(x > 0, g / (2 * nonzero(y)), 0),
    ),
    "sqrt of a sum of squares, outside a rule": Entry(lambda x: square_root(total(x * x)), (X,)),
}

SCALING = {
    "naive softplus, stable rule": entry(
        lambda x: jnp.log(1 + jnp.exp(x)), lambda g, y, x: g * sigmoid(x), 20 * X
    ),
    "softplus, where autodiff is wrong at zero": entry(softplus, lambda g, y, x: g * sigmoid(x)),
    "sigmoid from its result": entry(
        lambda x: 1 / (1 + jnp.exp(-x)), lambda g, y, x: g * y * (1 - y), 10 * X
    ),
    "logsumexp with a large offset": entry(
        parts.logsumexp, lambda g, y, x: g * jnp.exp(x - y), X + 1e4
    ),
    "softmax of large logits": entry(softmax, lambda g, y, x: y * (g - total(g * y)), 50 * X),
    "layer norm with a large mean": entry(parts.layer_norm, parts.layer_norm_backward, X + 1e3),
    "exp near overflow": entry(jnp.exp, lambda g, y, x: g * y, X + 80),
    "fast sine": entry(lambda x: jnp.sin(1e3 * x), lambda g, y, x: 1e3 * g * jnp.cos(1e3 * x)),
    "arguments 1e12 apart": entry(
        jnp.multiply, lambda g, y, a, b: (g * b, g * a), 1e6 * X, 1e-6 * Y
    ),
    "gaussian": entry(
        lambda x: x * jnp.exp(-x * x), lambda g, y, x: g * (1 - 2 * x * x) * jnp.exp(-x * x)
    ),
    "a forward that cancels": entry(
        lambda x: jnp.where(x == 0, 0.5, (1 - jnp.cos(x)) / nonzero(x) ** 2),
        lambda g, y, x: g * cosine_ratio_slope(x),
    ),
    "tanh in bfloat16": entry(jnp.tanh, lambda g, y, x: g * (1 - y * y), X.astype(jnp.bfloat16)),
    "layer norm in float16": entry(
        parts.layer_norm, parts.layer_norm_backward, X.astype(np.float16)
    ),
    "a forward that casts to float32": entry(
        lambda x: softmax(x.astype(jnp.float32)).astype(x.dtype),
        lambda g, y, x: y * (g - total(g * y)),
        X.astype(jnp.bfloat16),
    ),
}

STRUCTURE = {
    "callback": entry(parts.on_host(np.sin), lambda g, y, x: g * jnp.cos(x)),
    "callback with a kink": entry(parts.on_host(np.abs), lambda g, y, x: g * (2 * (x > 0) - 1)),
    "while loop": entry(parts.newton_sqrt, lambda g, y, x: g / (2 * y), POSITIVE),
    "ten Newton steps": entry(
        lambda a: lax.fori_loop(0, 10, lambda _, y: (y + a / y) / 2, a),
        lambda g, y, x: g / (2 * y),
        POSITIVE,
    ),
    "fixed point": entry(parts.fixed_point, lambda g, y, x: g * (1 - y * y) / (0.5 + y * y / 2)),
    "bisection": entry(parts.bisect, lambda g, y, x: g / (2 - jnp.tanh(y) ** 2)),
    "repeated indices add up": entry(
        lambda x, i: x[i],
        lambda g, y, x, i: (jnp.zeros_like(x).at[i].add(g), None),
        normal(6, 2),
        np.array([4, 0, 4]),
    ),
    "inverse permutation": entry(
        lambda x, i: x[i], lambda g, y, x, i: (g[jnp.argsort(i)], None), X, np.array([2, 0, 1])
    ),
    "masked mean": entry(
        parts.masked_mean,
        lambda g, y, x, mask: (g * mask / jnp.maximum(total(mask), 1), None),
        X,
        parts.PADDING,
    ),
    "one-hot mask": entry(
        lambda x, mask: total(x * mask),
        lambda g, y, x, mask: (g * jax.nn.one_hot(mask.argmax(-1), 4), None),
        X,
        np.eye(3, 4, 1, bool),
    ),
    "causal mask": entry(
        lambda x, mask: x * mask,
        lambda g, y, x, mask: (jnp.tril(g), None),
        X,
        np.tri(3, 4, 0, bool),
    ),
    "ignored label": entry(
        parts.surprise,
        lambda g, y, x, i: (g * (i[:, None] != -100) * parts.surprise_slope(x, i), None),
        X,
        np.arange(1, 4),
    ),
    "nondiff_argnums": Entry(leaky, (X, 0.1)),
    "keys, masks, integers and None": Entry(
        masked_dropout, ({"x": X, "key": jax.random.key(0), "mask": Y > -1, "rows": 2, "_": None},)
    ),
    "inside jit, scan, cond and checkpoint": Entry(parts.recurrent(rectify), (normal(5, 3),)),
    "a small convolutional network": Entry(*parts.small_cnn(parts.pool_backward)),
}

SOUND = {
    "kink": KINKS,
    "singularity": SINGULARITIES,
    "scaling": SCALING,
    "opaque or nested": STRUCTURE,
}
