"""Attention by blocks equals attention at once, and holds only a block of the scores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp._nn import attention_blocks, attention_scores
from fvjp._nn.attention_scores import Operands, Options


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


@pytest.mark.parametrize(
    ("length", "keys", "mask", "causal", "dropout"),
    [
        (37, 37, None, True, 0),
        (11, 23, None, True, 0.3),
        (23, 5, None, True, 0),
        (9, 7, normal(1, 1, 9, 7) > 1, False, 0),
        (9, 19, normal(1, 3, 9, 19), False, 0.3),
        (9, 7, normal(2, 1, 1, 7), False, 0),
        (9, 7, normal(1, 1, 9, 1), False, 0),
    ],
)
def test_the_blocks_equal_the_plain_formula(monkeypatch, length, keys, mask, causal, dropout):
    for name, size in {"BLOCK_ROWS": 4, "LEAST_ROWS": 2, "BLOCK_SCORES": 70}.items():
        monkeypatch.setattr(attention_blocks, name, size)
    q, k, v = normal(2, 3, length, 5), normal(2, 3, keys, 5, seed=1), normal(2, 3, keys, 3)
    q[0, 1, 0, 0] = np.nan if not causal else 40
    x = jax.tree.map(jnp.asarray, Operands(q, k, v, mask, jax.random.key(0) if dropout else None))
    g, options = normal(2, 3, length, 3, seed=2), Options(0.4, causal, dropout)
    has_gradient = mask is not None and mask.dtype != bool

    def run(path):
        found = path.attend(x, options=options)
        pulls = [path.gradients, *[path.mask_gradient] * has_gradient]
        return jax.tree.leaves((found, [pull(g, found[1], x, options=options) for pull in pulls]))

    plain, blocked = (
        jax.jit(run, static_argnums=0)(p) for p in (attention_scores, attention_blocks)
    )
    for a, b in zip(blocked, plain, strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5, strict=True)


def test_dropout_drops_probabilities_and_its_gradient_uses_the_same_draw():
    q, eye = normal(200, 4), np.eye(50, dtype="float32")

    def attended(v, p):
        key = jax.random.key(1)
        return fvjp.scaled_dot_product_attention(q, normal(50, 4), v, dropout_p=p, dropout_key=key)

    full, dropped = np.array(attended(eye, 0.0)), np.array(attended(eye, 0.25))
    assert abs((dropped == 0).mean() - 0.25) < 0.02
    np.testing.assert_allclose(dropped[dropped > 0], full[dropped > 0] / 0.75, 1e-5)
    dv = jax.grad(lambda v: attended(v, 0.25).sum())(eye)
    np.testing.assert_allclose(dv[:, 0], dropped.sum(0), 1e-5)
    by_key = fvjp.scaled_dot_product_attention(
        q, normal(50, 4), eye, None, 0.25, key=jax.random.key(1)
    )
    np.testing.assert_array_equal(by_key, dropped)
    with pytest.raises(ValueError, match="needs a random key"):
        fvjp.scaled_dot_product_attention(q, q, q, dropout_p=0.1)


def test_the_scale_may_be_traced():
    def attended(scale):
        return fvjp.scaled_dot_product_attention(*[normal(3, 4)] * 3, scale=scale)

    np.testing.assert_allclose(jax.jit(attended)(0.3), attended(0.3), 1e-5)


def temporary_bytes(loss, *shapes):
    arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    step = jax.jit(jax.grad(loss, tuple(range(len(shapes)))))
    return step.lower(*arrays).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the blocks are the CPU's")
@pytest.mark.parametrize("is_causal", [False, True])
def test_memory_is_linear_in_the_sequence_length(is_causal):
    def loss(*qkv):
        return fvjp.scaled_dot_product_attention(*qkv, is_causal=is_causal).sum()

    short, long = (temporary_bytes(loss, *[(1, 2, length, 32)] * 3) for length in (2048, 8192))
    assert long <= 4.2 * short
    assert long < 2 * 8192**2 * 4 / 4
