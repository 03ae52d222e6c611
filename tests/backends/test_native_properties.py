"""The native loops equal their formulas at sizes 0 and 1, and around the vector and tile widths.

`make test-native` runs these with every access checked against its buffer's bounds, and with
results and scratch memory that start as NaN.
"""

from contextlib import contextmanager
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fvjp
from fvjp._backends.native import recurrent
from fvjp._backends.native.images.winograd import filters, tiling
from fvjp._core import recomputing
from fvjp._core.kernel import bodies_of
from fvjp._jax import Target, primitive
from fvjp._samples.linalg import pivoted
from fvjp._samples.sample import KEY, Sample, between, integers, mask, normal
from tests.backends.comparing import TOLERANCES, assert_agree, forward_and_backward

pytestmark = pytest.mark.native

EDGES = st.sampled_from([1, 2, 5, 6, 7, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97, 129])
FEW, BATCH, FLAG = st.integers(1, 3), st.sampled_from([1, 2, 3, 7, 0]), st.booleans()
LONG = st.sampled_from([255, 257, 769, 1537, 2049])


@st.composite
def products(draw):
    m, n, k = draw(st.permutations([draw(EDGES | st.just(0)), draw(EDGES), draw(EDGES | LONG)]))
    if draw(FLAG):
        return Sample("linear", normal(m, k), normal(n, k), normal(n))
    if m and n and draw(FLAG):
        return Sample(
            "linear_cross_entropy", between(-0.2, 0.2, m, k), normal(n, k), integers(n, m)
        )
    batch = draw(FEW)
    return Sample("matmul", normal(batch, m, k), normal(batch, k, n))


@st.composite
def windows(draw, rank):
    """Sizes, kernels, strides, paddings and dilations."""
    each = []
    for _ in range(rank):
        kernel, stride, dilation = draw(st.integers(1, 4)), draw(FEW), draw(st.integers(1, 2))
        size = dilation * (kernel - 1) + draw(st.integers(1, 70 // rank**2))
        each.append((size, kernel, stride, draw(st.integers(0, kernel // 2)), dilation))
    return tuple(zip(*each))


@st.composite
def convolutions(draw):
    rank = draw(FEW)
    sizes, kernels, strides, paddings, dilations = draw(windows(rank))
    size = st.just(draw(st.sampled_from([1, 1, 2, 4, 8])))
    ins, outs, groups = draw(st.tuples(EDGES, EDGES, FEW) | st.tuples(size, size, EDGES))
    x, w = normal(draw(BATCH), groups * ins, *sizes), normal(groups * outs, ins, *kernels)
    return Sample(f"conv{rank}d", x, w, None, strides, paddings, dilations, groups)


@st.composite
def three_by_three(draw):
    ins, outs, side = draw(EDGES), draw(EDGES), st.integers(3, 30)
    x, paddings = normal(draw(BATCH), ins, draw(side), draw(side)), st.integers(0, 3)
    return Sample("conv2d", x, normal(outs, ins, 3, 3), None, 1, (draw(paddings), draw(paddings)))


@st.composite
def pointwise(draw):
    ins, outs = draw(EDGES), draw(EDGES)
    return Sample("conv1d", normal(draw(BATCH), ins, draw(EDGES | LONG)), normal(outs, ins, 1))


@st.composite
def pools(draw):
    rank = draw(st.integers(1, 2))
    sizes, *options = draw(windows(rank))
    x = normal(draw(BATCH), draw(EDGES), *sizes)
    return Sample(f"max_pool{rank}d", x, *options, draw(FLAG))


@st.composite
def resampling(draw):
    batch, mode = draw(BATCH), draw(st.sampled_from(["bilinear", "nearest", "bicubic"]))
    x = normal(batch, draw(FEW | EDGES), draw(FEW), draw(EDGES))
    if draw(FLAG):
        mode = "area" if draw(FLAG) else mode
        return Sample("interpolate", x, (draw(EDGES), draw(EDGES)), mode=mode)
    return Sample("grid_sample", x, normal(batch, draw(FEW), draw(EDGES | LONG), 2), mode)


@st.composite
def norms(draw):
    batch, groups, inner, n = draw(BATCH), draw(EDGES), draw(FEW), draw(EDGES) + 2
    channels = groups * inner
    x, affine = normal(batch, channels, n), (normal(channels), normal(channels))
    return draw(
        st.sampled_from(
            [
                Sample("layer_norm", x, (n,), normal(n), normal(n)),
                Sample("rms_norm", x, (channels, n)),
                Sample("group_norm", x, groups, *affine),
                Sample("batch_norm", x, None, None, *affine, True),
                Sample("instance_norm", x, None, None, *affine),
            ]
        )
    )


@st.composite
def sums(draw):
    shape = draw(st.permutations([draw(BATCH), draw(FEW), draw(EDGES), draw(EDGES | LONG)]))
    dims = tuple(draw(st.sets(st.integers(0, 3), min_size=1)))
    # Of one sign, since a sum that cancels would be judged against what is left of it.
    return Sample("sum", between(0.5, 1, *shape), dims)


@st.composite
def systems(draw):
    batch, n = draw(BATCH), draw(EDGES)
    return Sample("linalg.solve", pivoted(batch, n, n), normal(batch, n, draw(EDGES)))


@st.composite
def rows(draw):
    count, n = draw(BATCH), draw(EDGES | LONG)
    x, name = (
        normal(count, n),
        draw(st.sampled_from(["softmax", "log_softmax", "logsumexp", "sort"])),
    )
    others = (
        Sample("cross_entropy", x, integers(n, count), reduction="none"),
        Sample("dropout", x, key=KEY),
        Sample(draw(st.sampled_from(["gelu", "silu"])), x),
    )
    return draw(st.sampled_from([Sample(name, x, 1)] * 3 + [*others]))


@st.composite
def attention(draw):
    batch, heads, group, length, keys = (
        draw(BATCH),
        draw(FEW),
        draw(FEW),
        draw(EDGES),
        draw(EDGES | st.just(257)),
    )
    size, width = draw(EDGES), draw(EDGES)
    q, k, v = (
        normal(batch, heads * group, length, size),
        normal(batch, heads, keys, size),
        normal(batch, heads, keys, width),
    )
    masking = draw(
        st.sampled_from(
            [
                {},
                {"is_causal": True},
                {"attn_mask": mask(batch, 1, 1, keys)},
                {"attn_mask": normal(length, keys)},
            ]
        )
    )
    options = {
        "dropout_p": draw(st.sampled_from([0.0, 0.3])),
        "dropout_key": KEY,
        "enable_gqa": True,
    }
    return Sample("scaled_dot_product_attention", q, k, v, **masking, **options)


@st.composite
def sequences(draw):
    name, gates = draw(st.sampled_from([("lstm", 4), ("gru", 3)]))
    batch, size = draw(FEW | EDGES), draw(EDGES)
    weights = [between(-0.2, 0.2, gates * size, *shape) for shape in [(3,), (size,), (), ()] * 2]
    h = normal(2, batch, size)
    state = (h, h) if name == "lstm" else h
    return Sample(
        name, normal(draw(FEW), batch, 3), state, weights, True, 1, 0.0, False, True, False
    )


class EveryShape(set):
    def __contains__(self, shape):
        return len(shape) > 2


def in_a_network(platform, devices, shapes):
    """As if earlier calls had laid all images channels last."""
    return Target(platform, devices, EveryShape())


@contextmanager
def as_if_large():
    """Small calls take the ways that only large ones repay."""
    fewest = {f"_FEWEST_{name}": 1 for name in ("CHANNELS", "TILES", "PRODUCTS")}
    with (
        mock.patch.multiple(tiling, **fewest),
        mock.patch.object(filters, "_TILES_A_PART", filters._DEPTH),
        mock.patch.object(recurrent, "_BYTES_A_SHARER", 1),
    ):
        yield


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "family",
    [
        products,
        convolutions,
        three_by_three,
        pointwise,
        pools,
        resampling,
        norms,
        sums,
        systems,
        rows,
        attention,
        sequences,
    ],
    ids=lambda f: f.__name__,
)
@settings(max_examples=24)
@given(data=st.data())
def test_the_loops_equal_their_formulas(family, dtype, data):
    case, results = data.draw(family()), []
    laid_out = data.draw(st.sampled_from([Target, in_a_network]))
    for platform in ("cpu", None):
        with bodies_of(platform), mock.patch.object(primitive, "Target", laid_out), as_if_large():
            results.append(jax.jit(forward_and_backward(case, dtype))(case.arrays(dtype)))
    assert_agree(*results, TOLERANCES[dtype], repr(case))


ACTIVATIONS = "relu", "relu6", "leaky_relu", "hardswish", "hardsigmoid", "silu", "gelu", "tanh"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@settings(max_examples=8)
@given(
    shape=st.tuples(FEW, EDGES, FEW, EDGES),
    activation=st.sampled_from(ACTIVATIONS),
    by_groups=FLAG,
    is_pooled=FLAG,
)
def test_a_norm_and_its_activation_in_one_loop_equal_their_formulas(
    dtype, shape, activation, by_groups, is_pooled
):
    batch, groups, inner, pixels = shape
    rng, channels = np.random.default_rng(0), groups * inner
    x, g = rng.standard_normal((2, batch, channels, pixels + 3)).astype(dtype)
    gain, shift = rng.standard_normal((2, channels)).astype(dtype)

    def loss(x, gain, shift, g):
        if by_groups:
            y = fvjp.group_norm(x, groups, gain, shift)
        else:
            y = fvjp.batch_norm(x, None, None, gain, shift, True)
        y = getattr(fvjp, activation)(y)
        return fvjp.sum(fvjp.mul(y, g)) + (fvjp.sum(fvjp.mean(y, 2)) if is_pooled else 0), y

    def step(*args):
        both = jax.value_and_grad(loss, (0, 1, 2, 3), has_aux=True)
        (_, y), grads = recomputing.keeping_less(lambda: both(*args))
        return y, grads

    results = []
    for platform in ("cpu", None):
        with (
            bodies_of(platform) as used,
            mock.patch.object(primitive, "Target", in_a_network),
            mock.patch.object(recomputing, "LEAST_SIZE", 1),
        ):
            results.append(jax.jit(step)(x, gain, shift, g))
        assert ("evaluate_chain" in used) == (platform == "cpu" and activation != "tanh")
    assert_agree(*results, TOLERANCES[dtype], activation)
