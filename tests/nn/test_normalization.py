"""The norm layers' kernels for narrow images, which only large inputs take, and their dtypes."""

from functools import partial

import jax
import numpy as np
import pytest

import fvjp
from tests.oracles import jax_results, torch, torch_results

NORMS = {
    "batch": lambda lib, x, w, b: lib.batch_norm(x, None, None, w, b, training=True),
    "group": lambda lib, x, w, b: lib.group_norm(x, 3, w, b),
    "instance": lambda lib, x, w, b: lib.instance_norm(x) * w[0] + b[0],
}


def operands(*shape):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(size) for size in (shape, shape[1], shape[1])]


@pytest.mark.parametrize("shape", [(37, 57, 9, 7), (5, 21, 7, 13, 15)])
@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_narrow_images_equal_pytorchs(x64, norm, shape):
    arrays = operands(*shape)
    arrays[0][1, 2] += 1e3
    got = jax_results(partial(norm, fvjp))(arrays)
    want = torch_results(partial(norm, torch.nn.functional), arrays)
    for a, b in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        np.testing.assert_allclose(a, b, 1e-9, 1e-9)


def test_narrow_images_equal_flat_ones_under_vmap_with_nan_and_at_second_order(x64):
    x, w, b = operands(37, 57, 9, 7)
    x[3, 4, 5, 6] = np.nan

    def derivatives(x):
        grad = jax.grad(lambda x: (NORMS["group"](fvjp, x, w, b) ** 3).sum())
        return jax.vmap(grad)(x[None]), jax.grad(lambda x: (grad(x) ** 2).sum())(x)

    narrow, flat = (jax.jit(derivatives)(each) for each in (x, x.reshape(37, 57, -1)))
    for got, want in zip(narrow, flat, strict=True):
        assert np.isnan(got).sum() == 19 * 9 * 7  # One group of one example.
        np.testing.assert_allclose(got.ravel(), want.ravel(), 1e-9, 1e-9)


def test_rms_norm_takes_a_weight_of_another_float_dtype():
    x, weight = np.array([3, -3], "float32"), np.array([2, 4], "float16")
    y, pullback = jax.vjp(lambda w: fvjp.rms_norm(x, 2, w), weight)
    np.testing.assert_allclose(y, np.array([2, -4], "float32"), 1e-6, strict=True)
    np.testing.assert_array_equal(pullback(x)[0], np.array([3, 3], "float16"), strict=True)
