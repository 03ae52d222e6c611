"""What all the ops that take indices have in common."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import fvjp
from fvjp._ops.indexing.subscripts import __getitem__ as getitem

WRAPPING = {
    "subscript": lambda x, src, i: getitem(x, (slice(None), i)),
    "select": lambda x, src, i: fvjp.select(x, 1, i[1]),
    "narrow": lambda x, src, i: fvjp.narrow(x, 1, i[1], 1),
    "take_along_dim": lambda x, src, i: fvjp.take_along_dim(x, i[None], 1),
}
READING = WRAPPING | {
    "gather": lambda x, src, i: fvjp.gather(x, 1, i[None]),
    "index_select": lambda x, src, i: fvjp.index_select(x, 1, i),
    "embedding": lambda x, src, i: fvjp.embedding(i, x),
    "padded embedding": lambda x, src, i: fvjp.embedding(i, x, 2, 1.0, scale_grad_by_freq=True),
}
WRITING = {
    "index_put": lambda x, src, i: fvjp.index_put(x, [i], src),
    "index_add": lambda x, src, i: fvjp.index_add(x, 0, i, src),
    "scatter": lambda x, src, i: fvjp.scatter(x, 1, i[None], src),
    "scatter_add": lambda x, src, i: fvjp.scatter_add(x, 1, i[None], src),
} | {
    how: lambda x, src, i, how=how: fvjp.scatter_reduce(x, 1, i[None], src, how, include_self=False)
    for how in ("prod", "mean", "amax")
}
CALLS = READING | WRITING
X = jnp.arange(1.0, 10).reshape(3, 3)


def out_of_range(name):
    return [4, -4] + ([] if name in (*WRAPPING, "index_put") else [-1])


@pytest.mark.parametrize("name", CALLS)
def test_a_known_index_out_of_range_is_an_error(name):
    for bad in out_of_range(name):
        with pytest.raises(IndexError, match=f"{bad} is out of range"):
            CALLS[name](X, X, jnp.array([0, bad, 2]))


@pytest.mark.parametrize("name", CALLS)
def test_a_traced_index_out_of_range_gives_nan_in_the_value_and_the_gradients(name):
    step = jax.jit(jax.value_and_grad(lambda *args: CALLS[name](*args).sum(), (0, 1)))
    for index in (2, 3, *out_of_range(name)):
        value, grads = step(X, X, jnp.array([0, index, 2]))
        for result in (value, *grads[: 1 + (name in WRITING)]):
            assert np.isnan(result).any() == (index != 2)


@pytest.mark.parametrize("name", ["gather", "index_add", "scatter"])
def test_integers_get_the_lowest_integer_for_a_traced_index_out_of_range(name):
    found = jax.jit(CALLS[name])(X.astype(int), X.astype(int), jnp.array([0, 3, 2]))
    assert found.min() == np.iinfo(np.int32).min


@pytest.mark.parametrize("name", CALLS)
def test_mapping_over_the_indices_is_a_loop_over_them(name):
    def loss(x, index):
        return (CALLS[name](x, x, index) ** 2).sum()

    def mapped(x, indices):
        return jax.vmap(loss, (None, 0))(x, indices).sum()

    indices = jnp.array([[0, 2, 0], [1, 1, 2]])
    each = [jax.jit(jax.value_and_grad(loss))(X, index) for index in indices]
    for got, *parts in zip(jax.jit(jax.value_and_grad(mapped))(X, indices), *each):
        np.testing.assert_allclose(got, sum(parts), 1e-6)


def test_a_narrow_index_dtype_reaches_past_its_own_range():
    x = jnp.arange(300.0)
    assert getitem(x, jnp.array([-1, 127], jnp.int8)).tolist() == [299, 127]


def test_no_index_fits_an_empty_dim():
    with pytest.raises(IndexError, match="size 0"):
        jax.jit(lambda i: fvjp.index_select(jnp.ones((0, 2)), 0, i))(jnp.array([0]))


def test_a_batch_sharded_step_gathers_nothing():
    def loss(table, tokens):
        x = getitem(fvjp.embedding(tokens, table), (slice(None), slice(1, None)))
        index = tokens[:, 1:, None]
        x = fvjp.scatter(fvjp.linear(x, table), 2, index, x)
        return (fvjp.gather(fvjp.scatter_add(x, 2, index, x), 2, index) ** 2).sum()

    table, tokens = jnp.ones((5, 3)), jnp.arange(32).reshape(8, 4) % 5
    sharded = jax.device_put(tokens, NamedSharding(Mesh(jax.devices(), "batch"), P("batch")))
    step = jax.jit(jax.grad(loss))
    assert "all-gather" not in step.lower(table, sharded).compile().as_text()
    np.testing.assert_allclose(step(table, sharded), step(table, tokens))
