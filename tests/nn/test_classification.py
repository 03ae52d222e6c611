"""The losses over classes: bad targets, and `linear_cross_entropy`'s blocks."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fvjp

RNG = np.random.default_rng(0)
X, W = (RNG.standard_normal(shape).astype("float32") for shape in [(3, 4), (4, 4)])

LOSSES = {
    "cross_entropy": fvjp.cross_entropy,
    "smoothed": partial(fvjp.cross_entropy, label_smoothing=0.5),
    "weighted": partial(fvjp.cross_entropy, weight=np.ones(4, "float32")),
    "nll_loss": fvjp.nll_loss,
    "linear_cross_entropy": lambda x, target: fvjp.linear_cross_entropy(x, W, target),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_target_out_of_range_is_an_error_or_nan(loss):
    step = jax.jit(jax.value_and_grad(loss))
    for bad in (4, -1):
        target = np.array([0, bad, 1])
        with pytest.raises(IndexError, match=f"target {bad} is out of range for size 4"):
            loss(X, target)
        value, grad = step(X, target)
        assert np.isnan(value) and np.isnan(grad[1]).all()


def test_narrow_integers_are_targets_too():
    x = np.zeros((1, 300), "float32")
    np.testing.assert_allclose(fvjp.cross_entropy(x, np.array([156], "uint8")), np.log(300), 1e-6)


@settings(max_examples=6)
@given(st.integers(0, 600), st.sampled_from(["mean", "sum", "none"]))
def test_linear_cross_entropy_equals_its_two_halves(rows, reduction):
    x = np.random.default_rng(rows).standard_normal((rows, 4)).astype("float32")
    target = np.arange(rows) % 4
    options = {"reduction": reduction, "ignore_index": 2}

    def fused(x, w):
        return (fvjp.linear_cross_entropy(x, w, target, **options) ** 2).sum()

    def halves(x, w):
        return (fvjp.cross_entropy(fvjp.linear(x, w), target, **options) ** 2).sum()

    got, want = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, W) for f in (fused, halves))
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5 * np.abs(np.nan_to_num(b)).max(initial=0))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    "combined",
    [jnp.mean, lambda each: -each[1], lambda each: jnp.log(each).sum(), lambda each: 0 * each[0]],
    ids=["as assumed", "one example", "unevenly", "not at all"],
)
def test_mapped_linear_cross_entropy_is_right_for_any_cotangent(reduction, combined):
    rng = np.random.default_rng(0)
    x, bias = rng.standard_normal((3, 7, 4), "float32"), rng.standard_normal(len(W), "float32")
    target = np.tril(rng.integers(1, 4, (3, 7)), 2)  # Each example ignores another number of rows.
    options = {"reduction": reduction, "ignore_index": 0}

    def fused(x, w, bias, target):
        return fvjp.linear_cross_entropy(x, w, target, linear_bias=bias, **options)

    def halves(x, w, bias, target):
        return fvjp.cross_entropy(x @ w.T + bias, target, **options)

    def derivatives(each):
        def loss(*args):
            return combined(jax.vmap(each, (0, None, None, 0))(*args, target))

        return jax.jvp(jax.value_and_grad(loss, (0, 1, 2)), (x, W, bias), (x, W, bias)), (
            jax.grad(loss, (0, 1, 2))(x, W, bias)
        )

    got, want = (
        jax.tree.leaves(jax.jit(derivatives, static_argnums=0)(f)) for f in (fused, halves)
    )
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5)


def test_a_loss_scale_keeps_linear_cross_entropys_small_float16_gradients():
    x, w = np.ones((4096, 1), "float16"), np.array([[0], [-10]], "float16")
    grad = jax.grad(lambda x: 4096 * fvjp.linear_cross_entropy(x, w, np.zeros(4096, int)))(x)
    np.testing.assert_allclose(grad, -10 / (1 + np.exp(10)), 5e-3)


@pytest.mark.parametrize(
    "loss",
    [
        fvjp.linear_cross_entropy,
        lambda *args: fvjp.linear_cross_entropy(*args, reduction="none").sum(),
        lambda x, w, target: jax.vmap(fvjp.linear_cross_entropy, (0, None, 0))(
            x.reshape(256, -1, 64), w, target.reshape(256, -1)
        ).sum(),
    ],
    ids=["mean", "none", "vmap"],
)
def test_linear_cross_entropy_never_holds_all_the_logits(loss):
    rows, classes = 8192, 4096
    x, w = (jax.ShapeDtypeStruct((size, 64), "float32") for size in (rows, classes))
    step = jax.jit(jax.grad(loss, (0, 1))).lower(x, w, np.zeros(rows, "int32")).compile()
    assert step.memory_analysis().temp_size_in_bytes < rows * classes * 4 / 5


def test_linear_cross_entropy_takes_no_gradient_that_is_not_asked_for():
    x, w = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(8, 512), (4096, 512)])
    for function in (fvjp.linear_cross_entropy, jax.grad(fvjp.linear_cross_entropy)):
        compiled = jax.jit(function).lower(x, w, np.zeros(8, "int32")).compile()
        assert " add(" not in "".join(re.findall(r"= f32\[4096,512\].*", compiled.as_text()))
