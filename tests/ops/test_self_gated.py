"""The fast float32 forms of `gelu` and `silu`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp

ACTIVATIONS = {
    "gelu": fvjp.gelu,
    "gelu_tanh": partial(fvjp.gelu, approximate="tanh"),
    "silu": fvjp.silu,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_only_the_input_is_saved(name):
    x = jnp.linspace(-2, 2, 5)
    (saved,) = jax.tree.leaves(jax.vjp(ACTIVATIONS[name], x)[1])
    np.testing.assert_array_equal(saved, x)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_float32_second_derivatives_are_float64s(name, x64):
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(ACTIVATIONS[name]))))
    x = np.array([-1e30, -9, -1, 0, 0.5, 4, 1e30])
    np.testing.assert_allclose(curvature(x.astype(np.float32)), curvature(x), rtol=1e-4)
