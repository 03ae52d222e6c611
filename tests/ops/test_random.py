"""What the random ops draw, and what they ask of their key. Every draw is seeded."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fvjp
from fvjp._core import NA
from fvjp._samples import SAMPLES

KEY = jax.random.key(0)
N = 20_000
ONES = np.ones(N, np.float32)
UNLIKELY = 1e-3
"""The p-value below which draws are taken not to follow a distribution."""

KEYED = [name for name, samples in SAMPLES.items() if "key" in samples[0].kwargs]


def assert_frequencies(outcomes, weights):
    weights = np.asarray(weights, float)
    counts = np.bincount(np.ravel(outcomes).astype(int), minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected[weights > 0]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: fvjp.rand(N, key=KEY), stats.uniform()),
        (lambda: fvjp.rand(N, dtype="complex64", key=KEY).data.imag, stats.uniform()),
        (lambda: fvjp.randn_like(ONES, key=KEY), stats.norm()),
        (lambda: fvjp.randn(N, dtype="complex64", key=KEY).data.real, stats.norm(0, 0.5**0.5)),
        (lambda: fvjp.normal(2.0, 3.0, (N,), key=KEY), stats.norm(2, 3)),
        (lambda: fvjp.rrelu(-ONES, 0.1, 0.4, True, key=KEY), stats.uniform(-0.4, 0.3)),
        # A remainder of 32 bits would give the lower two thirds half as much again.
        (lambda: fvjp.randint(3 << 29, (N,), key=KEY), stats.uniform(0, 3 << 29)),
        (lambda: fvjp.randint(-(2**31), 2**31, (N,), key=KEY), stats.uniform(-(2**31), 2**32)),
    ],
)
def test_draws_follow_their_distribution(draw, distribution):
    assert stats.kstest(np.asarray(draw(), float), distribution.cdf).pvalue > UNLIKELY


def test_half_precision_stays_below_one_and_does_not_lean_low():
    drawn = np.asarray(fvjp.rand(1 << 20, dtype=fvjp.bfloat16, key=KEY), float)
    assert drawn.max() < 1 and drawn.mean() == pytest.approx(0.5, abs=1e-3)


def test_randint_reaches_both_ends_in_any_dtype_and_spelling(x64):
    assert_frequencies(fvjp.randint(-2, 5, (N,), key=KEY) + 2, [1] * 7)
    assert_frequencies(fvjp.randint(high=256, size=(N,), dtype="uint8", key=KEY), [1] * 256)
    assert_frequencies(fvjp.randint(2, size=(N,), dtype=fvjp.bool, key=KEY), [1, 1])
    assert_frequencies(fvjp.randint(3 << 61, (N,), key=KEY).numpy() >> 61, [1, 1, 1])


def test_every_permutation_is_as_likely():
    drawn = jax.vmap(lambda key: fvjp.randperm(3, key=key).data)(jax.random.split(KEY, 3000))
    codes = {a * 9 + b * 3 + c for a, b, c in itertools.permutations(range(3))}
    assert_frequencies(np.asarray(drawn) @ [9, 3, 1], [code in codes for code in range(27)])


def test_bernoulli_is_certain_at_the_ends_and_fair_between():
    drawn = fvjp.bernoulli(np.float32([0, 1, 0.2])[:, None] * ONES, key=KEY)
    for row, weights in zip(drawn, ([1, 0], [0, 1], [4, 1])):
        assert_allclose(np.mean(row), weights[1] / sum(weights), atol=0.01 * all(weights))
    assert_frequencies(fvjp.tensor(ONES).int().bernoulli(0.25, key=KEY), [3, 1])


@pytest.mark.parametrize("scale", [1, 8e37, 2e-38])
def test_multinomial_draws_in_proportion_at_any_scale(scale):
    weights = [0, 1, 4, 0, 2, 3, 0]
    assert_frequencies(fvjp.multinomial(np.float32(weights) * scale, N, True, key=KEY), weights)


def test_multinomial_without_replacement_draws_from_what_is_left():
    p = np.float32([0.5, 0, 0.3, 0.2])
    drawn = np.asarray(fvjp.multinomial(p * ONES[:, None], 2, key=KEY))
    pairs = [p[i] * p[j] / (1 - p[i]) * (i != j) for i in range(4) for j in range(4)]
    assert_frequencies(drawn @ [4, 1], pairs)


def test_hard_gumbel_softmax_is_exactly_one_hot_and_follows_the_softmax():
    logits = np.float32([0, -np.inf, 1, -1])
    drawn = np.asarray(fvjp.gumbel_softmax(logits * ONES[:, None], 0.3, True, key=KEY))
    assert_array_equal(drawn, np.eye(4)[drawn.argmax(1)])
    assert_frequencies(drawn.argmax(1), np.exp(logits))


def test_alpha_dropout_keeps_mean_and_variance():
    x = np.random.default_rng(0).standard_normal(10 * N).astype("float32")
    y = fvjp.alpha_dropout(x, 0.3, True, key=KEY)
    assert_allclose([y.mean(), y.var()], [0, 1], atol=0.01)


@pytest.mark.parametrize("name", KEYED)
def test_a_key_is_required_and_draws_the_same_with_64_bits(name):
    sample = SAMPLES[name][0]

    def without_key(*args, key, **kwargs):
        return getattr(fvjp, name)(*args, **kwargs)

    with pytest.raises(ValueError, match=f"^{name}: .* a random key.*key=jax.random.key"):
        sample.function(op=without_key)(*sample.arrays())
    narrow = jax.tree.leaves(sample.function()(*sample.arrays()))
    with jax.enable_x64():
        for a, b in zip(jax.tree.leaves(sample.function()(*sample.arrays())), narrow):
            assert_allclose(a, b, 1e-6)


def test_only_ops_that_are_given_no_tensor_make_a_tensor():
    assert isinstance(fvjp.normal(0.0, 1.0, (2,), key=KEY), fvjp.Tensor)
    assert isinstance(fvjp.normal(ONES, 1.0, key=KEY), jax.Array)
    x = jax.device_put(ONES, jax.devices("cpu")[1])
    assert fvjp.randn_like(x, key=KEY).device == x.device


def test_bad_values_under_jit_spoil_only_their_own_draws():
    @jax.jit
    def draws(x):
        return (
            fvjp.bernoulli(x, key=KEY),
            fvjp.normal(x, x, key=KEY),
            fvjp.multinomial(x, 1, key=KEY),
        )

    x = np.float32([[0.5, -1], [0, 1]])
    outcomes, numbers, indices = draws(x)
    assert_array_equal(np.isnan([outcomes, numbers]), [x < 0] * 2)
    assert_array_equal(indices, [[NA], [1]])
    with pytest.raises(ValueError, match=r"multinomial at .* not negative"):
        fvjp.checked(jax.jit(lambda x: fvjp.multinomial(x, 1, key=KEY)))(x)


def test_draws_export_with_a_symbolic_batch():
    def draws(x):
        n = x.shape[0]
        order = fvjp.randperm(n, key=KEY) + fvjp.randint(n, (n,), key=KEY)
        return order.data + fvjp.multinomial(x, 1, key=KEY)[:, 0] + fvjp.rand(n, key=KEY).data

    like = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 3), jnp.float32)
    x = np.ones((5, 3), np.float32)
    assert_array_equal(jax.export.export(jax.jit(draws))(like).call(x), jax.jit(draws)(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("rand(2, dtype='int32', key=KEY)", TypeError, "floating point"),
        ("rand(-1, key=KEY)", ValueError, "negative"),
        ("randn(2**50, key=KEY)", ValueError, "limit"),
        ("randn(2, generator=KEY)", TypeError, "generator= is not supported.*key"),
        ("randint(3, 3, (2,), key=KEY)", ValueError, "less than high"),
        ("randint(3, key=KEY)", TypeError, "a size"),
        ("randint(2**32, (2,), key=KEY)", ValueError, "jax_enable_x64"),
        ("randperm(300, dtype=fvjp.bfloat16, key=KEY)", ValueError, "do not all fit bfloat16"),
        ("normal(ONES, -ONES, key=KEY)", ValueError, "std must not be negative"),
        ("bernoulli(ONES * np.nan, key=KEY)", ValueError, "between 0 and 1"),
        ("multinomial(np.float32([1, 0, 0]), 2, key=KEY)", ValueError, "2 or more above 0"),
        ("dropout1d(ONES, key=KEY)", ValueError, "3 dims"),
        ("fractional_max_pool2d(np.ones((1, 4, 4)), 2, 4, key=KEY)", ValueError, "do not fit"),
        ("fractional_max_pool2d(np.ones((1, 4, 4)), 2, key=KEY)", ValueError, "output_ratio"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=f"^{call.partition('(')[0]}: .*{message}"):
        eval(f"fvjp.{call}")
