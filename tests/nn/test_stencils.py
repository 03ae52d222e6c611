"""The ops that are built on stencils: average pools, `interpolate`, `unfold` and `fold`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fvjp
from fvjp._ops.spatial.stencils import Stencil


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 30), st.integers(0, 99))
def test_a_stencil_and_its_transpose_act_as_their_matrix(size, count, taps, seed):
    rng = np.random.default_rng(seed)
    entries, weights = rng.integers(-2, size + 2, (count, taps)), rng.integers(-2, 3, (count, taps))
    matrix = ((entries[..., None] == np.arange(size)) * weights[..., None]).sum(1)
    stencil = Stencil.of(size, entries, weights)
    both = jax.jit(
        lambda: (stencil.along(jnp.eye(size), 0), stencil.transposed().along(jnp.eye(count), 1))
    )
    for found in both():
        np.testing.assert_array_equal(found, matrix)


@pytest.mark.parametrize(
    "function",
    [
        partial(fvjp.interpolate, size=(50, 31), mode="bilinear"),
        partial(fvjp.interpolate, size=(9, 11), mode="bicubic", antialias=True),
        partial(fvjp.adaptive_avg_pool2d, output_size=(7, 9)),
        partial(fvjp.avg_pool2d, kernel_size=3, stride=2, padding=1),
    ],
    ids=["bilinear", "antialias", "adaptive", "padded"],
)
def test_an_infinity_stays_in_its_corner_in_both_directions(function):
    y, pull = jax.vjp(function, jnp.ones((1, 3, 40, 41)).at[0, 0, -1, -1].set(jnp.inf))
    (dx,) = pull(jnp.ones_like(y).at[0, 0, -1, -1].set(jnp.inf))
    for result in map(np.asarray, (y, dx)):
        assert np.isinf(result[0, 0, -1, -1])
        assert np.isfinite(result[0, 0, : result.shape[2] // 2]).all()
        assert np.isfinite(result[0, 0, :, : result.shape[3] // 2]).all()


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_averages_in_float32(dtype):
    x = jnp.full((1, 1, 64, 64), 512, dtype)
    for y in (
        fvjp.avg_pool2d(x, 64),
        fvjp.adaptive_avg_pool2d(x, 1),
        fvjp.adaptive_avg_pool2d(x, 3),
    ):
        np.testing.assert_array_equal(y.astype(jnp.float32), 512)


def test_a_uint8_image_is_rounded_and_saturated():
    x = jnp.array([[[[0, 0, 255, 255]]]], jnp.uint8)
    y = fvjp.interpolate(x, (1, 8), mode="bicubic")
    assert y.dtype == jnp.uint8
    np.testing.assert_array_equal(y[0, 0, 0], [0, 0, 0, 58, 197, 255, 255, 255])


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("size", [(5, 4), (20, 17)])
def test_a_uint8_image_saturates_between_the_dims_as_in_pytorch(size, antialias):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(256, size=(2, 3, 9, 11), dtype=np.uint8)
    options = {"size": size, "mode": "bicubic", "antialias": antialias}
    wanted = torch.nn.functional.interpolate(torch.tensor(x), **options).long()
    np.testing.assert_allclose(fvjp.interpolate(x, **options), wanted, rtol=0, atol=2)


def test_fold_undoes_unfold_where_patches_do_not_overlap():
    x = jnp.arange(48.0).reshape(1, 2, 4, 6)
    patches = fvjp.unfold(x, (2, 3), stride=(2, 3))
    np.testing.assert_array_equal(fvjp.fold(patches, (4, 6), (2, 3), stride=(2, 3)), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fvjp.interpolate(x), "exactly one of size and scale_factor"),
        (lambda x: fvjp.interpolate(x, (2, 2, 2)), r"spatial size \(4, 5\)"),
        (lambda x: fvjp.interpolate(x, scale_factor=0.1), "size must be positive"),
        (lambda x: fvjp.interpolate(x, 2, mode="linear"), "needs input with 3 dims"),
        (lambda x: fvjp.interpolate(x, 2, align_corners=True), "align_corners has no meaning"),
        (lambda x: fvjp.interpolate(x, 2, antialias=True), "antialias works in"),
        (lambda x: fvjp.interpolate(x, 2, mode="lanczos"), "needs antialias=True"),
        (lambda x: fvjp.interpolate(x, 2, recompute_scale_factor=True), "together with size"),
        (lambda x: fvjp.avg_pool2d(x, 2, divisor_override=0), "must not be 0"),
        (lambda x: fvjp.adaptive_avg_pool2d(x, (1, 2, 3)), "one int or 2 of them"),
        (lambda x: fvjp.adaptive_avg_pool2d(x[:, :, :0], 1), "only the batch may be empty"),
        (lambda x: fvjp.unfold(x, 5), "does not fit"),
        (lambda x: fvjp.fold(x[0], 3, 2), "2·2 patches"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(jnp.ones((2, 3, 4, 5)))
