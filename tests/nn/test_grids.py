from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_point_far_outside_reads_zero_even_from_an_image_of_nan(mode):
    x, grid = jnp.full((1, 1, 3, 3), jnp.nan), jnp.array([[[[1e30, 0], [0, -5e9], [4, 4]]]])
    y, pull = jax.vjp(partial(fvjp.grid_sample, mode=mode), x, grid)
    for result in (y, *pull(jnp.ones_like(y))):
        np.testing.assert_array_equal(result, 0)


def test_a_clamped_coordinate_has_no_gradient_on_the_border_either():
    x, grid = jnp.array([[[[1.0, 3.0], [5.0, 11.0]]]]), jnp.array([[[[1, 0], [-1, 0], [0, 2.0]]]])
    gradient = jax.grad(lambda grid: fvjp.grid_sample(x, grid, "bilinear", "border", True).sum())
    np.testing.assert_array_equal(gradient(grid)[0, 0], [[0, 4], [0, 2], [3, 0]])


def test_half_precision_finds_its_pixels_in_float32():
    x = (jnp.arange(1024) % 2).astype(jnp.bfloat16).reshape(1, 1, 1, -1)
    grid = jnp.array([[[[0.5, 0]]]], jnp.bfloat16)  # Halfway from pixel 767 to 768.
    assert fvjp.grid_sample(x, grid).item() == 0.5


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_identity_map_samples_an_image_unchanged(align_corners):
    x = jnp.arange(24.0).reshape(1, 2, 3, 4)
    grid = fvjp.affine_grid(jnp.eye(2, 3)[None], x.shape, align_corners)
    np.testing.assert_allclose(fvjp.grid_sample(x, grid, align_corners=align_corners), x, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fvjp.grid_sample(x, x), r"grid must have shape \(2, height, width, 2\)"),
        (lambda x: fvjp.grid_sample(x, x[:1, ..., :2]), r"not \(1, 3, 4, 2\)"),
        (lambda x: fvjp.grid_sample(x[0], x[0]), "4 or 5 dims"),
        (lambda x: fvjp.grid_sample(x[None], x[None, ..., :3], "bicubic"), "needs input with 4"),
        (lambda x: fvjp.affine_grid(x[0, :2, :2, :3], (3, 1, 4, 4)), r"shape \(3, 2, 3\)"),
        (lambda x: fvjp.affine_grid(x[0, :2, :2, :3], (2, 4, 4)), "4 or 5 positive ints"),
    ],
)
def test_bad_shapes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(jnp.ones((2, 3, 4, 5)))
