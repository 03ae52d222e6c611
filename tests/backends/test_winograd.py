"""Winograd's method keeps what the direct sum gets exactly right: zeros, infinities and ties."""

import jax
import numpy as np
import pytest

import fvjp

torch = pytest.importorskip("torch")

SHAPES = (5, 70, 17, 22), (67, 70, 3, 3), (5, 67, 17, 22)


def operands():
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in SHAPES]


@jax.jit
def gradients(x, w, g):
    return jax.vjp(lambda x, w: fvjp.conv2d(x, w, padding=1), x, w)[1](g)


def pytorchs(x, w, g):
    x, w = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, w))
    found = torch.autograd.grad(torch.conv2d(x, w, padding=1), (x, w), torch.tensor(g).double())
    return [each.numpy() for each in found]


def test_these_shapes_take_the_method():
    text = gradients.lower(*operands()).as_text()
    assert "fvjp__input_gradient" in text and "fvjp__pad" not in text


def masked(x, w, g):
    """As in a PixelCNN, where no gradient may reach a later row."""
    w[:, :, 2], g[:, :, 9:], x[:, :, :8] = 0, 0, 0


def sparse(x, w, g):
    x[x < 2.5], g[g < 2.5] = 0, 0


def sparse_and_infinite(x, w, g):
    """In the last row, which a tile past the edge would read for a tap that does not."""
    sparse(x, w, g)
    x[0, 0, -1, 3] = np.inf


def infinite(x, w, g):
    g[0, 1, 3, 4], x[1, 2, 5, 6], g[2, 66, 8, 8] = np.inf, -np.inf, np.nan


def near_overflow(x, w, g):
    x[0, 0, 4:6, 4:6] = 3e38
    g *= 1e-3


def lopsided(x, w, g):
    """Huge entries that meet in one tap, and a huge tap that meets only zeros."""
    x[0, :, 4, 4], g[0, :, 4, 4] = 1e6, 1e6
    x[1:] += 1000


@pytest.mark.parametrize(
    "spoil", [masked, sparse, sparse_and_infinite, infinite, near_overflow, lopsided]
)
def test_hard_inputs_get_pytorchs_gradients(spoil):
    spoil(*(given := operands()))
    x, w, g = (np.nan_to_num(abs(a), posinf=0) for a in given)
    own = pytorchs(x, w, g)
    near = (
        pytorchs(x, w.max((2, 3), keepdims=True) + 0 * w, g)[0],
        own[1].max((2, 3), keepdims=True),
    )
    for got, want, terms, of_any_tap in zip(gradients(*given), pytorchs(*given), own, near):
        finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~finite], want[~finite])
        # The manual's two bounds. By the first, an entry without terms is exactly 0.
        bound = np.minimum(terms / 100, 2e-6 * of_any_tap)
        assert (abs(got - np.nan_to_num(want)) <= bound)[finite].all()


def test_an_example_has_the_same_gradient_beside_a_bad_one():
    x, w, g = operands()
    alone = gradients(x, w, g)[0]
    g[2] = np.nan
    np.testing.assert_array_equal(gradients(x, w, g)[0][3], alone[3])


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_forward_pass_gives_equal_windows_the_same_bits(name):
    x, w, _ = operands()
    x = np.tile(x[..., :3, :3], (6, 7))
    y = getattr(fvjp, name)(x, w if name == "conv2d" else w.swapaxes(0, 1), padding=1)
    np.testing.assert_array_equal(y[..., 1:-4, 1:-4], y[..., 4:-1, 4:-1])
