import jax
import jax.numpy as jnp
import pytest

import fvjp
from fvjp import Tensor


def product(x, y):
    return fvjp.mul(x, y).sum()


@pytest.mark.parametrize("kind", [fvjp.tensor, jnp.array])
def test_value_and_gradients_are_of_the_arguments_kind(kind):
    x, y = kind([1.0, 2.0]), kind([3.0, 4.0])
    value, (dx, dy) = jax.jit(fvjp.value_and_grad(product, argnums=(0, 1)))(x, y)
    assert type(value) is type(dx) is type(x)
    assert (value.item(), dx.tolist(), dy.tolist()) == (11, [3, 4], [1, 2])


def test_aux_comes_back_untouched():
    gradient, aux = fvjp.grad(lambda x: (x * x, {"x": x}), has_aux=True)(fvjp.tensor(3.0))
    assert gradient.item() == 6 and isinstance(aux["x"], Tensor) and aux["x"].item() == 3


def test_grad_nests():
    assert fvjp.grad(fvjp.grad(lambda x: x**3))(fvjp.tensor(2.0)).item() == 12


def test_a_result_that_is_not_a_scalar_or_not_a_pair_is_refused():
    with pytest.raises(TypeError, match="scalar"):
        fvjp.grad(lambda x: x)(fvjp.tensor([1.0, 2.0]))
    with pytest.raises(TypeError, match="pair"):
        fvjp.grad(lambda x: x, has_aux=True)(fvjp.tensor([1.0, 2.0]))


@pytest.mark.parametrize("kind", [fvjp.tensor, jnp.array])
def test_cotangents_and_tangents_may_be_tensors_or_arrays(kind):
    x = fvjp.tensor([1.0, 2.0])
    _, pullback = jax.jit(lambda x: fvjp.vjp(lambda x: {"y": x * x}, x))(x)
    assert pullback({"y": kind([1.0, 10.0])})[0].tolist() == [2, 40]
    assert fvjp.jvp(lambda x: x * x, (x,), (kind([1.0, 10.0]),))[1].tolist() == [2, 40]
    with pytest.raises(TypeError, match="cotangent"):
        pullback({"z": x})


def test_a_hessian_or_jacobian_of_tensors_is_one_tensor():
    x = fvjp.tensor([1.0, 2.0])
    for found in (jax.hessian(lambda x: (x**3).sum())(x), jax.jacrev(lambda x: 3 * x * x)(x)):
        assert isinstance(found.data, jax.Array) and found.tolist() == [[6, 0], [0, 12]]


def test_cond_branches_on_a_tensor():
    slope = jax.jit(fvjp.grad(lambda x: fvjp.cond(x > 0, fvjp.square, fvjp.neg, (x,))))
    assert [slope(fvjp.tensor(x)).item() for x in (3.0, -3.0)] == [6, -1]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_pow_has_its_mixed_derivative_at_exponent_zero(order):
    assert jax.grad(jax.grad(fvjp.pow, order[0]), order[1])(4.0, 0.0) == 0.25
