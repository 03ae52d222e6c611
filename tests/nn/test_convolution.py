from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fvjp
from fvjp._core.kernel import bodies_of


@given(st.data(), st.integers(1, 3), st.booleans())
def test_any_options_give_pytorchs_values_and_gradients(x64, data, rank, transposed):
    oracles = pytest.importorskip("tests.oracles")
    kernel, stride, dilation, room = (
        data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (3, 5 - rank, 2, 4)
    )
    groups, ins, outs = (data.draw(st.integers(1, 3)) for _ in range(3))
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = [
        data.draw(st.integers(0, (k - 1) * d + 1 - transposed)) for k, d in zip(kernel, dilation)
    ]
    if transposed:
        options["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in stride]
    sizes = [(k - 1) * d + more for k, d, more in zip(kernel, dilation, room)]
    filters = (groups * ins, outs) if transposed else (groups * outs, ins)
    shapes = (2, groups * ins, *sizes), (*filters, *kernel), (groups * outs,)
    arrays = [*map(np.random.default_rng(0).standard_normal, shapes)]
    name = f"conv{'_transpose' * transposed}{rank}d"
    oracles.assert_same(
        oracles.jax_results(partial(getattr(fvjp, name), **options))(arrays),
        oracles.torch_results(partial(oracles.oracle(name), **options), arrays),
    )
    # Whole numbers are exact in float64, where PyTorch has every option.
    whole = [np.rint(9 * x) for x in arrays]
    np.testing.assert_array_equal(
        getattr(fvjp, name)(*(x.astype(int) for x in whole), **options),
        oracles.oracle(name)(*map(oracles.to_torch, whole), **options).long().numpy(),
        strict=True,
    )


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("length", [3000, 6000])
def test_half_precision_accumulates_in_float32(dtype, length):
    x, total = jnp.ones((1, 1, length), dtype), jnp.asarray(length, dtype)
    assert fvjp.conv1d(x.mT, x.mT) == total
    y, pull = jax.vjp(partial(fvjp.conv1d, x), x[..., :1], x[0, 0, :1])
    assert all(gradient == total for gradient in pull(y / 2))


@pytest.mark.parametrize("platform", ["cpu", None])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kernel", [2, 13])
def test_a_nan_stays_in_its_group(kernel, dtype, platform, x64):
    x, w = np.ones((1, 4, 14, 14), dtype), np.ones((2, 2, kernel, kernel), dtype)
    x[0, 0, 7, 7] = np.nan

    def results(x, w):
        y, pull = jax.vjp(partial(fvjp.conv2d, groups=2), x, w)
        return y[0], pull(y)[0][0].reshape(2, -1), pull(y)[1]

    with bodies_of(platform):
        for first, second in jax.jit(results)(x, w):
            assert np.isnan(first).any() and not np.isnan(second).any()


def test_mapped_filters_each_get_their_own_gradient():
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (2, 4, 24, 24)).astype(np.float32)
    filters = rng.integers(-2, 3, (2, 3, 4, 3, 3)).astype(np.float32)
    gradient = jax.grad(lambda x, w: (fvjp.conv2d(x, w, padding=1) ** 2).sum(), (0, 1))
    mapped = jax.jit(jax.vmap(gradient, (None, 0)))(x, filters)
    for place, w in enumerate(filters):
        for got, want in zip(mapped, gradient(x, w)):
            np.testing.assert_array_equal(got[place], want)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: fvjp.conv2d(x[:, :3], w), "needs 4 input channels"),
        (lambda x, w: fvjp.conv2d(x, w, groups=4), "divide the first dim of weight"),
        (lambda x, w: fvjp.conv2d(x, w, x[0, 0, 0]), r"bias must have shape \(6,\)"),
        (lambda x, w: fvjp.conv2d(x, w, dilation=3), "does not fit"),
        (lambda x, w: fvjp.conv2d(x, w, stride=2, padding="same"), "needs a stride of 1"),
        (lambda x, w: fvjp.conv2d(x, w, padding=-1), "padding must be zero or more"),
        (lambda x, w: fvjp.conv1d(x, w), "input must have 3 dims"),
        (lambda x, w: fvjp.conv_transpose2d(x, w[:4], output_padding=1), "must be smaller"),
        (lambda x, w: fvjp.conv_transpose2d(x, w[:4], padding=4), "leaves an output of size"),
    ],
)
def test_bad_shapes_and_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(jnp.ones((2, 4, 5, 5)), jnp.ones((6, 4, 3, 3)))


def test_a_transpose_whose_filters_are_larger_than_its_input_compiles():
    options = {"stride": (3, 3, 2), "padding": (0, 2, 1), "dilation": (1, 2, 1)}
    x, w = np.ones((2, 4, 2, 3, 4), np.float32), np.ones((4, 3, 3, 4, 2), np.float32)
    with bodies_of(None):
        y = jax.jit(partial(fvjp.conv_transpose3d, **options))(x, w)
    # Of the 3 times 4 products along the second dim, 2 fall in the padding.
    assert y.sum() == 2 * 4 * 3 * (2 * 3) * (3 * 4 - 2) * (4 * 2 - 2)
