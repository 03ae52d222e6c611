"""Given arrays, ops return arrays, so they work inside other libraries' modules."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp

X = np.float32([[1, 2], [0, 0], [-3, 1]])
W = np.float32([[2, -1], [1, 1]])
# The loss is |x·wᵀ| summed. Three of those products are 0, where JAX's own abs has gradient 1.
GRADIENT = np.sign(X @ W.T).T @ X


def test_ops_work_inside_a_flax_nnx_module():
    nnx = pytest.importorskip("flax.nnx")

    class Layer(nnx.Module):
        def __init__(self):
            self.weight = nnx.Param(jax.numpy.array(W))

        def __call__(self, x):
            return nnx.relu(fvjp.abs(fvjp.linear(x, self.weight[...])) + 1)

    grads = nnx.jit(nnx.grad(lambda layer: layer(X).sum()))(Layer())
    assert_allclose(grads["weight"][...], GRADIENT)


def test_ops_work_inside_an_equinox_module():
    eqx = pytest.importorskip("equinox")

    class Layer(eqx.Module):
        weight: jax.Array

        def __call__(self, x):
            return fvjp.abs(fvjp.linear(x, self.weight))

    gradient = eqx.filter_jit(eqx.filter_grad(lambda layer: jax.vmap(layer)(X).sum()))
    assert_allclose(gradient(Layer(jax.numpy.array(W))).weight, GRADIENT)


@pytest.mark.parametrize("wrap", [jax.numpy.array, fvjp.tensor])
def test_an_nnx_param_is_an_operand_whether_it_holds_an_array_or_a_tensor(wrap):
    nnx = pytest.importorskip("flax.nnx")

    class Layer(nnx.Module):
        def __init__(self):
            self.weight = nnx.Param(wrap(W))

        def __call__(self, x):
            return fvjp.sum(fvjp.abs(fvjp.linear(x, self.weight)))

    layer = Layer()
    value, grads = nnx.jit(nnx.value_and_grad(lambda layer: layer(X)))(layer)
    assert_allclose(value, abs(X @ W.T).sum())
    assert_allclose(jax.tree.leaves(grads)[0], GRADIENT)
    assert_allclose(fvjp.tensor(X) @ layer.weight, X @ W)
