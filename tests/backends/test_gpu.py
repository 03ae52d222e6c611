"""What a GPU gets. Without one, its bodies run on the CPU, and its programs are only lowered."""

import math
import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import fvjp
from benchmarks.gpu.h100 import pretending
from fvjp._backends.gpu import flash, losses
from fvjp._core.kernel import bodies_of

HAS_GPU = jax.default_backend() == "gpu"
RNG = np.random.default_rng(0)


def both_passes(function, *args):
    """The result, and the gradient for a cotangent of cosines."""
    y, pullback = jax.vjp(function, *args)
    return y, *pullback(cosines(y.shape).astype(y.dtype))


def on_gpu_bodies(function, *args):
    with bodies_of("gpu") as used:
        found = jax.jit(partial(both_passes, function))(*args)
    assert used
    return found


def cosines(shape):
    return np.cos(np.arange(math.prod(shape))).reshape(shape)


def assert_rows_close(got, want, tolerance=2e-5):
    unit = np.maximum(abs(want).max(-1, keepdims=True), 1e-36)
    np.testing.assert_allclose(got / unit, want / unit, 0, tolerance, equal_nan=False)


def hard_rows(width):
    x = RNG.standard_normal((9, width))
    outlier = np.append(1e4, x[5, 1:])
    rows = x[0], x[1] + 3e3, x[2] - 2e5, x[3] * 1e30, x[4] * 1e-30, outlier, np.sign(x[6]) * 5e37
    # The top row of each image, which a norm samples, is unlike all the others.
    is_sampled = np.arange(width) % 143 < 11
    unlike = x[0] + 1e4 * is_sampled, x[1] * np.where(is_sampled, 1, 1e30), x[2] * 1e19
    return np.array([*rows, *unlike, 1e30 + 1e25 * x[7], 1e-25 + 1e-30 * x[8]], "float32")


def over_images(x, eps):
    """A batch norm with each row of 1001 entries as a channel of 7 images."""
    images = fvjp.transpose(x.reshape(-1, 7, 13, 11), 0, 1)
    y = fvjp.batch_norm(images, None, None, training=True, eps=eps)
    return fvjp.transpose(y, 0, 1).reshape(x.shape)


NORMS = {
    "layer_norm": (lambda x, eps: fvjp.layer_norm(x, x.shape[1], eps=eps), True),
    "batch_norm": (lambda x, eps: fvjp.batch_norm(x.T, None, None, training=True, eps=eps).T, True),
    "batch_norm2d": (over_images, True),
    "rms_norm": (lambda x, eps: fvjp.rms_norm(x, x.shape[1], eps=eps), False),
}


@pytest.mark.parametrize("eps", [0.0, 1e-5])
@pytest.mark.parametrize("name", NORMS)
def test_large_means_and_huge_and_tiny_entries_cost_a_norm_no_accuracy(name, eps):
    (norm, centres), rows = NORMS[name], hard_rows(1001)
    y, dx = on_gpu_bodies(partial(norm, eps=eps), rows)
    x, g = rows.astype(float), cosines(rows.shape)
    x, centred = (a - centres * a.mean(1, keepdims=True) for a in (x, g))
    scale = (np.mean(x * x, 1, keepdims=True) + eps) ** -0.5
    assert_rows_close(y, x * scale)
    want = scale * (centred - x * scale * np.mean(g * x * scale, 1, keepdims=True))
    is_normal = scale[:, 0] > 1e-36
    assert_rows_close(dx[is_normal], want[is_normal])


@pytest.mark.parametrize("dim", [0, 1])
def test_constant_data_has_no_spread(dim):
    x = np.repeat(np.array([[0.1], [-3e30], [0], [3.3e38]], "float32"), 1001, 1)
    assert not any(map(np.any, on_gpu_bodies(lambda x: fvjp.std(x if dim else x.T, dim), x)))
    g = cosines(x.shape)
    for name in ["layer_norm"] if dim else ["batch_norm", "batch_norm2d"]:
        y, dx = on_gpu_bodies(partial(NORMS[name][0], eps=1e-5), x)
        assert not y.any()
        assert_rows_close(dx, (g - g.mean(1, keepdims=True)) / math.sqrt(1e-5))


@pytest.mark.parametrize("dim", [0, 1])
def test_entries_whose_difference_overflows_have_a_spread(dim):
    x = np.tile(np.array([3e38, -3e38], "float32"), (2, 20))
    y, _ = on_gpu_bodies(lambda x: fvjp.std(x if dim else x.T, dim, correction=0), x)
    np.testing.assert_allclose(y, 3e38, 1e-6)


@pytest.mark.parametrize("log", [False, True])
def test_a_saturated_softmax_keeps_its_small_gradients(log):
    x = (RNG.standard_normal((3, 37)) - [[0], [8], [22]]).astype("float32")
    x[:, 0] = 0
    op = fvjp.log_softmax if log else fvjp.softmax
    _, dx = on_gpu_bodies(lambda x: op(x, 1)[:, 0], x)
    p = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
    slopes = np.concatenate([p[:, 1:].sum(1, keepdims=True), -p[:, 1:]], 1)
    assert_rows_close(dx, cosines((3, 1)) * slopes * (1 if log else p[:, :1]), 5e-5)


def test_a_product_is_right_with_zeros_and_where_a_partial_one_overflows():
    x = np.array([[1e30, 1e30, 1e-30, -1e-30], [2, 0, 3, -4], [0, 5, 0, 1], [np.inf, 2, 0, 1]])
    y, dx = on_gpu_bodies(partial(fvjp.prod, dim=1), x.astype("float32"))
    with np.errstate(invalid="ignore"):
        others = np.stack([np.delete(x, i, 1).prod(1) for i in range(4)], 1)
        np.testing.assert_allclose(y, x.prod(1), 1e-6)
    np.testing.assert_allclose(dx, cosines((4, 1)) * others, 1e-6)


def assert_as_the_formulas(function, *args):
    with bodies_of(None):
        want = jax.jit(partial(both_passes, function))(*args)
    for a, b in zip(on_gpu_bodies(function, *args), want, strict=True):
        np.testing.assert_allclose(a, b, 0, 2e-5 * np.nanmax(abs(b)))


def test_a_head_in_unrolled_blocks_equals_the_loop(monkeypatch):
    monkeypatch.setattr(losses, "_BLOCK_LOGITS", 28)
    x, w = (RNG.standard_normal((n, 4), "float32") for n in (11, 7))
    assert_as_the_formulas(partial(fvjp.linear_cross_entropy, target=np.arange(11) % 7), x, w)


def for_cuda(function, *args):
    with pretending():
        return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


def gradient_of(function):
    return jax.grad(lambda *xs: jnp.sin(function(*xs)).sum(), (0, 1, 2))


def operands(dtype="bfloat16", length=16, keys=16, size=8, value_size=None):
    shapes = (2, 4, length, size), (2, 2, keys, size), (2, 2, keys, value_size or size)
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


attention = partial(fvjp.scaled_dot_product_attention, enable_gqa=True)
PADDING = np.arange(16) < 11
DROPOUT = {"dropout_p": 0.3, "dropout_key": np.zeros(2, "uint32")}


def cudnn_calls(*args, transform=gradient_of, **options):
    text = for_cuda(transform(partial(attention, **options)), *args)
    return set(re.findall(r"__cudnn\$fmha\w*?(Backward)?\b", text))


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ({}, {"is_causal": True}),
        ({"dtype": "float16", "length": 5, "keys": 7, "size": 256}, {}),
        ({"length": 5}, {"attn_mask": PADDING}),
        ({"length": 5, "keys": 7}, DROPOUT),
    ],
)
def test_half_precision_attention_lowers_to_cudnn(shapes, options):
    assert cudnn_calls(*operands(**shapes), **options) == {"", "Backward"}


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ({"dtype": "float32"}, {}),
        ({"size": 12}, {}),
        ({"size": 264}, {}),
        ({"value_size": 16}, {}),
        ({"length": 1}, {}),
        ({"keys": 1}, {}),
        ({"length": 8}, {"is_causal": True}),
        ({}, {"attn_mask": np.zeros(16, "float32")}),
        ({"length": 1 << 13, "keys": 1 << 13}, DROPOUT),
        ({}, {"scale": -1.0}),
    ],
)
def test_a_call_that_cudnn_cannot_take_gets_the_formula(shapes, options):
    assert not cudnn_calls(*operands(**shapes), **options)


@pytest.mark.parametrize(("capability", "head"), [("7.5", 0), ("8.6", 128), ("9.0", 256)])
def test_an_older_gpu_gives_cudnn_smaller_heads_or_none(capability, head, monkeypatch):
    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [device])
    assert flash.largest_head() == head


def test_a_second_derivative_gets_the_formula():
    def twice(function):
        return lambda *xs: jax.jvp(gradient_of(function), xs, xs)[1]

    assert "Backward" not in cudnn_calls(*operands(), transform=twice)


def test_a_split_program_gets_the_formula_and_a_shard_map_gets_cudnn():
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,), devices=jax.devices("cpu")[:2])
    split = [x.update(sharding=NamedSharding(mesh, P("batch"))) for x in operands()]
    assert not cudnn_calls(*split)
    mapped = partial(jax.shard_map, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
    assert cudnn_calls(*split, transform=lambda f: gradient_of(mapped(f))) == {"", "Backward"}


@pytest.mark.parametrize("masking", ["mask", "causal", "none"])
@pytest.mark.parametrize("dropout", [{}, DROPOUT], ids=["whole", "dropout"])
def test_cudnn_is_called_rightly_for_odd_lengths_masked_rows_and_vmap(
    masking, dropout, monkeypatch
):
    if not HAS_GPU:  # XLA's implementation of the same entry stands in.
        entry = jax.nn.dot_product_attention

        def stand_in(*args, implementation, **options):
            return entry(*args, **options)

        monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
        monkeypatch.setattr(flash, "largest_head", lambda: 128)
    calls = []
    monkeypatch.setattr(flash, "_vjp", lambda *a, f=flash._vjp: calls.append(0) or f(*a))
    q, k, v = (
        jnp.asarray(RNG.standard_normal(x.shape), x.dtype) for x in operands(length=5, keys=5)
    )
    mask = (RNG.random((2, 1, 5, 5)) < 0.7) & (np.arange(5) != 3)[:, None]
    options = {"attn_mask": mask} if masking == "mask" else {"is_causal": masking == "causal"}

    def each(q):
        y, pullback = jax.vjp(partial(attention, **options, **dropout), q, k, v)
        return y, *pullback(jnp.cos(y))

    def run(platform):
        with bodies_of(platform):
            return [x.astype("float32") for x in jax.jit(jax.vmap(each))(jnp.stack([q, -q, 2 * q]))]

    got, want = run("gpu"), run(None)
    assert calls
    assert masking != "mask" or not (got[0][..., 3, :].any() or got[1][..., 3, :].any())
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, 0, 0.03 * abs(b).max())


def test_convolutions_may_use_tf32_and_matrix_products_may_not():
    def loss(x, w, labels):
        y = fvjp.conv2d(x, w)
        y = attention(y, y, y).reshape(2, -1)
        return fvjp.linear_cross_entropy(y, y, labels)

    def precisions(op):
        x, w = np.ones((2, 3, 4, 4), "float32"), np.ones((2, 3, 3, 3), "float32")
        lines = for_cuda(jax.grad(loss, (0, 1)), x, w, np.zeros(2, int)).splitlines()
        return {re.search(r"HIGHEST|HIGH|$", line)[0] for line in lines if op in line}

    assert precisions("stablehlo.convolution") == {"HIGH"}
    assert precisions("stablehlo.dot_general") == {"HIGHEST"}
    for full in ("highest", "float32"):
        with jax.default_matmul_precision(full):
            assert precisions("stablehlo.convolution") == {"HIGHEST"}
    with jax.default_matmul_precision("tensorfloat32"):
        assert precisions("stablehlo.dot_general") == {"HIGH"}


def test_a_strided_convolution_is_padded_equally_on_both_sides():
    x, w = np.ones((2, 3, 8, 8), "float32"), np.ones((4, 3, 3, 3), "float32")
    assert "pad = [[1, 1], [1, 1]]" in for_cuda(partial(fvjp.conv2d, stride=2, padding=1), x, w)


def test_a_norm_constrains_its_layout_only_on_one_device():
    """The constraint would gather a split batch."""
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x, norm = jax.ShapeDtypeStruct((4, 8), "float32"), partial(fvjp.layer_norm, normalized_shape=8)
    assert "LayoutConstraint" in for_cuda(norm, x)
    assert "LayoutConstraint" not in for_cuda(
        norm, x.update(sharding=NamedSharding(mesh, P("batch")))
    )


def test_a_large_head_takes_a_few_blocks():
    x, w = (jax.ShapeDtypeStruct((n, 4096), "float32") for n in (16384, 128256))
    text = for_cuda(jax.grad(fvjp.linear_cross_entropy), x, w, np.zeros(16384, "int32"))
    assert "4096x128256xf32" in text and "16384x128256" not in text


@pytest.mark.skipif(not HAS_GPU, reason="the CPU's arrays are on the host")
def test_an_eager_call_without_indices_reads_nothing_back():
    x, counts = jnp.full((4, 4), 0.5), jnp.arange(4)
    with jax.transfer_guard_device_to_host("disallow"):
        results = fvjp.layer_norm(x, 4), fvjp.binary_cross_entropy(x, x), fvjp.mul(counts, counts)
    assert results[2].tolist() == [0, 1, 4, 9]
