"""Runs an op's call with a platform's bodies and with the formulas, and compares the two."""

import jax
import jax.numpy as jnp
import numpy as np

from fvjp._core.kernel import bodies_of
from tests.backends.cases import MAPPED
from tests.compiling import jit_as_users_do

TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "bfloat16": 2e-2, "float16": 3e-3}
"""Relative to a result's largest entry. Half precision may round a sum's terms differently."""


def forward_and_backward(case, dtype):
    function = case.function(dtype)
    if any(case is mapped for mapped in MAPPED):
        function = jax.vmap(function, (0, *[None] * (len(case.arrays()) - 1)))

    def loss(xs):
        ys = jax.tree.leaves(function(*xs))
        floats = [y for y in ys if jnp.issubdtype(y.dtype, jnp.floating)]
        cotangents = [np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in floats]
        return sum((y * g).sum() for y, g in zip(floats, cotangents)), ys

    return lambda xs: jax.grad(loss, has_aux=True)(xs)


def lowered(case, dtype, platform):
    with bodies_of(platform) as used:
        return jit_as_users_do(forward_and_backward(case, dtype)).lower(case.arrays(dtype)), used


def inputs(case, dtype):
    yield "plain", case.arrays(dtype)
    yield "ties", case.arrays(dtype, ties=True)
    for value in (np.nan, np.inf, -np.inf):
        first, *rest = case.arrays(dtype)
        # A causal body skips keys that a query cannot see, so it spreads less. The last sees all.
        first.flat[-1 if case.kwargs.get("is_causal") else first.size // 2] = value
        yield f"with {value}", [first, *rest]


def assert_agree(got, want, tolerance, label):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        scale = tolerance * jnp.issubdtype(b.dtype, jnp.floating)
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        if "inf" in label:  # Whether a sum of infinities is one or is NaN depends on its order.
            a = np.where(~np.isfinite(a) & (np.isnan(a) | np.isnan(b)) & ~np.isfinite(b), b, a)
        largest = np.abs(b[np.isfinite(b)]).max(initial=0)
        np.testing.assert_allclose(a, b, 0, scale * largest, err_msg=label)
