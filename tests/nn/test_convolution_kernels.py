"""The CPU's convolutions against XLA's own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp._nn import convolution_columns, convolution_kernels
from fvjp._nn.windows import counts, fit_window

CASES = {
    # input, filters, stride, padding, dilation, groups
    "strided": ((5, 3, 9, 8), (4, 3, 3, 2), (2, 3), (1, 2), (1, 2), 1),
    "entries left over": ((2, 3, 12, 9), (7, 3, 2, 1), 4, 0, 1, 1),
    "more padding than kernel": ((3, 2, 5, 4), (3, 2, 2, 3), 1, 3, 1, 1),
    "many filters": ((3, 2, 6, 5), (70, 2, 3, 3), 1, 1, 1, 1),
    "grouped": ((3, 6, 7, 6), (9, 2, 3, 2), 1, 1, (2, 1), 3),
    "grouped and strided": ((3, 3, 7, 6), (6, 1, 3, 3), 2, 1, 1, 3),
    "depthwise": ((2, 5, 7, 9), (5, 1, 3, 2), 1, (1, 0), (1, 3), 5),
    "depthwise and strided": ((2, 3, 8, 7), (3, 1, 3, 3), (2, 3), 1, 1, 3),
    "patches": ((3, 4, 11, 9), (6, 2, 3, 2), (3, 2), (0, 1), 1, 2),
    "pointwise": ((2, 3, 23, 25), (5, 3, 1, 1), 1, 0, 1, 1),
    "wide": ((3, 4, 41, 15), (6, 2, 2, 3), 1, (1, 2), (2, 1), 2),
    "wide and strided": ((2, 2, 47, 45), (3, 2, 3, 3), 2, 1, 1, 1),
    "one dim": ((3, 4, 31), (5, 4, 4), 3, 2, 2, 1),
    "three dims": ((2, 2, 5, 4, 6), (3, 2, 2, 3, 2), (1, 2, 2), 1, 1, 1),
}


def products(x_shape, w_shape, stride, padding, dilation, groups):
    """Each of the three products with its operands, which hold a NaN in a corner."""
    window = fit_window(x_shape[2:], w_shape[2:], stride, padding, dilation)
    rng = np.random.default_rng(0)
    x, w, g = map(
        rng.standard_normal, (x_shape, w_shape, (x_shape[0], w_shape[0], *counts(window)))
    )
    x.flat[-1] = np.nan
    spoilt = g.copy()
    spoilt.flat[0] = np.nan
    return {"window": window, "groups": groups}, [
        (convolution_kernels.correlate, x, w),
        (convolution_kernels.spread, spoilt, w),
        (convolution_kernels.filter_gradient, x, g),
    ]


def group_by_group(tuned, a, b, window, groups):
    """The plain product. XLA's own groups would pass a NaN to one another in float64."""
    of_filters = tuned is convolution_kernels.filter_gradient
    pairs = zip(jnp.split(a, groups, 1), jnp.split(b, groups, int(of_filters)))
    parts = [tuned.plain(*pair, window=window, groups=1) for pair in pairs]
    return jnp.concatenate(parts, int(not of_filters))


def assert_twins_agree(case):
    options, calls = products(*case)
    for tuned, a, b in calls:
        got = jax.jit(partial(tuned.cpu, **options))(a, b)
        want = jax.jit(partial(group_by_group, tuned, **options))(a, b)
        np.testing.assert_allclose(got, want, 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_paths_equal_the_plain_ones_and_spread_a_nan_no_further(name, x64):
    assert_twins_agree(CASES[name])


@pytest.mark.parametrize(
    ("name", "tile_size"),
    [
        ("strided", 800),
        ("strided", 170),
        ("entries left over", 1),
        ("one dim", 70),
        ("patches", 250),
        ("wide", 3600),
    ],
)
def test_tiles_of_images_or_of_rows_change_nothing(name, tile_size, x64, monkeypatch):
    monkeypatch.setattr(convolution_columns, "TILE_SIZE", tile_size)
    monkeypatch.setattr(convolution_columns, "WHOLE_SIZE", 0)
    assert_twins_agree(CASES[name])


def test_the_columns_of_a_large_image_are_never_held_whole():
    x, w = jax.ShapeDtypeStruct((1, 16, 1024, 1024), jnp.float32), jnp.ones((16, 16, 5, 5))
    gradient = jax.grad(lambda x, w: (fvjp.conv2d(x, w, padding=2) ** 2).sum(), (0, 1))
    temporaries = jax.jit(gradient).lower(x, w).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 6 * 4 * x.size
