"""Attention by blocks equals attention at once, and holds only a block of the scores."""

import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import stats

import fvjp
from fvjp._ops.layers.attention_dropout import Dropout


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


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


@pytest.mark.parametrize("key", [(0, 0), (0x9E3779B9, 12345)])
def test_dropouts_bits_are_uniform_and_independent_of_their_neighbours(key):
    def drawn(change):
        words = np.array(key, np.uint32) ^ np.uint32(change)
        return np.uint32(Dropout.of(words, 0.1, (16, 256, 256)).draws()) << 1

    bits, others = drawn(0), [*map(drawn, np.eye(2))]
    others += [np.roll(bits, by, dim) for dim in range(3) for by in (1, 2, 3)]
    others += [np.roll(bits, (1, 1), (1, 2)), np.roll(bits.mT, 1, 0)]
    others += [bits ^ np.roll(bits, 1, 1) ^ np.roll(bits, 1, 2) ^ np.roll(bits, (1, 1), (1, 2))]
    for other in others:
        for shift in (28, 20, 8):  # Each pair of four-bit digits should be equally common.
            pairs = (bits >> shift & 15) << 4 | (other >> shift & 15)
            assert stats.chisquare(np.bincount(pairs.ravel(), minlength=256)).pvalue > 1e-4
    kept = bits >> 8 < 0.9 * 2**24
    for dims in [1, 2]:  # The counts of rows, and of columns, are binomial.
        assert kept.sum(dims).var() == pytest.approx(256 * 0.9 * 0.1, rel=0.1)
    agreement = np.corrcoef(bits.reshape(-1, 256)[:1024] >> 31)[np.triu_indices(1024, 1)]
    assert abs(agreement).max() < 5.5 / 16 and agreement.std() == pytest.approx(1 / 16, rel=0.02)


def whole(q, k, v, mask=0.0, *, causal=False):
    k, v = (jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + mask
    return jax.nn.softmax(scores, where=np.tri(*scores.shape[-2:], dtype=bool) | (not causal)) @ v


@pytest.mark.parametrize(
    ("length", "keys", "heads", "mask"),
    [
        (1283, 1100, (4, 2, 2), None),
        (515, 9, (6, 2, 3), (6, 1, 9)),
        (515, 9, (2, 1, 1), (515, 9)),
    ],
)
def test_blocks_of_grouped_heads_equal_the_whole_to_second_order(length, keys, heads, mask, x64):
    shapes = [(2, n, size, 3) for n, size in zip(heads, (length, keys, keys))] + [mask] * bool(mask)
    operands = [normal(*shape, seed=seed).astype(float) for seed, shape in enumerate(shapes)]

    def derivatives(function):
        gradient = jax.grad(lambda xs: jnp.sin(function(*xs)).sum())
        return jax.jit(lambda xs: jax.jvp(gradient, [xs], [xs]))(operands)

    ours = partial(fvjp.scaled_dot_product_attention, is_causal=not mask, enable_gqa=True)
    got, want = derivatives(ours), derivatives(partial(whole, causal=not mask))
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, 1e-9, 1e-10)


def test_the_scale_may_be_traced():
    def attended(scale):
        return fvjp.scaled_dot_product_attention(*[normal(3, 4)] * 3, scale=scale)

    np.testing.assert_allclose(jax.jit(attended)(0.3), attended(0.3), 1e-5)


def step(**options):
    def loss(*operands):
        return jnp.sin(fvjp.scaled_dot_product_attention(*operands, **options)).sum()

    return lambda *operands: jax.grad(loss, range(len(operands)))(*operands)


def temporary_bytes(function, length, sharding=None):
    q = jax.ShapeDtypeStruct((2, 2, length, 32), "float32", sharding=sharding)
    return jax.jit(function).lower(q, q, q).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the blocks are the CPU's")
@pytest.mark.parametrize("is_causal", [False, True])
def test_memory_is_linear_in_the_sequence_length(is_causal):
    short, long = (temporary_bytes(step(is_causal=is_causal), length) for length in (2048, 8192))
    assert long <= 4.2 * short
    assert long < 8192**2 * 4 / 2


def test_memory_is_linear_at_second_order_and_in_an_export():
    def second(*operands):
        return jax.grad(lambda *xs: sum((g**2).sum() for g in step()(*xs)))(*operands)

    q = jax.ShapeDtypeStruct((2, 2, 16384, 32), "float32")
    for function in (second, jax.export.export(jax.jit(step()))(q, q, q).call):
        assert temporary_bytes(function, 16384) < 16384**2 * 4


@pytest.mark.parametrize("how", ["automatic", "explicit", "shard_map"])
def test_sharded_heads_stay_put_and_hold_only_a_block_of_their_scores(how):
    kind = AxisType.Explicit if how == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((2, 2), ("batch", "heads"), (kind,) * 2, devices=jax.devices("cpu"))
    split = NamedSharding(mesh, P("batch", "heads"))

    def on_mesh(function):
        specs = {"in_specs": split.spec, "out_specs": split.spec}
        return jax.shard_map(function, mesh=mesh, **specs) if how == "shard_map" else function

    operands = [normal(2, 2, 771, 8, seed=seed) for seed in range(3)] + [normal(2, 2, 771, 771)]
    wanted = jax.device_get(jax.jit(step())(*operands))
    with jax.set_mesh(mesh):
        assert temporary_bytes(on_mesh(step(is_causal=True)), 8192, split) < 8192**2 * 4 / 4
        operands = jax.device_put(operands, split)
        compiled = jax.jit(on_mesh(step())).lower(*operands).compile()
    assert not re.findall(r"all-gather|all-to-all|all-reduce|collective-", compiled.as_text())
    for got, want in zip(compiled(*operands), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_a_gpu_takes_blocks_where_the_scores_would_fill_it():
    q = jax.ShapeDtypeStruct((1, 12, 16384, 64), "float32")
    program = jax.jit(step(is_causal=True)).trace(q, q, q).lower(lowering_platforms=("cuda",))
    shapes = re.findall(r"tensor<((?:\d+x)+)", program.as_text())
    assert max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes) <= 2**28


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("queries", [31, 63, 64, 111, 160])
def test_keys_that_no_causal_query_sees_get_no_gradient(queries, dtype):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, 3, n, 8)).astype(dtype) for n in (queries, 257, 257))
    attend = partial(fvjp.scaled_dot_product_attention, q, is_causal=True)
    for gradient in jax.jit(jax.grad(lambda k, v: attend(k, v).sum(), (0, 1)))(k, v):
        assert gradient[:, :, :queries].any() and not gradient[:, :, queries:].any()
