"""Calls on odd shapes that, between them, reach every back end's body of every kernel."""

from fvjp._samples.linalg import hermitian, pivoted, separated
from fvjp._samples.sample import KEY, Input, Sample, between, integers, mask, normal, values
from tests.backends import gpu_cases


def _wide(*shape):
    return Input(shape, lambda rng: 30 * rng.standard_normal(shape))


def _on_pixels(*shape):
    return Input(shape, lambda rng: rng.integers(-12, 13, shape) / 8)


def _conv(x, w, *options):
    return Sample(f"conv{len(x) - 2}d", normal(*x), normal(*w), None, *options)


def _attention(length, keys, *args, **options):
    operands = normal(2, 3, length, 6), normal(2, 3, keys, 6), normal(2, 3, keys, 4)
    return Sample("scaled_dot_product_attention", *operands, *args, **options)


def _recurrent(name, gates, size, state, batch=13):
    def small(*shape):
        return between(-0.4, 0.4, gates * size, *shape)

    weights = [small(7), small(size), small(), small()] * 2
    return Sample(name, normal(5, batch, 7), state, weights, True, 1, 0.0, False, True, False)


CASES = [
    *gpu_cases.CASES,
    Sample("gelu", _wide(7, 11, 13)),
    Sample("gelu", _wide(7, 11, 13), approximate="tanh"),
    Sample("silu", _wide(7, 11, 13)),
    Sample("linear", normal(3, 11, 515), normal(7, 515)),
    Sample("linear", normal(13, 1637), normal(83, 1637), normal(83)),
    Sample("matmul", normal(2, 19, 2911), normal(2, 2911, 5)),
    Sample("linear_cross_entropy", normal(37, 5), normal(19, 5), integers(19, 37)),
    Sample("conv2d", normal(2, 3, 5, 7), normal(19, 3, 2, 2), normal(19)),
    Sample("matmul", normal(5, 13, 3, 7), normal(5, 13, 7, 5)),
    Sample("dropout", normal(5, 37), 0.3, key=KEY),
    Sample("softmax", _wide(3, 5, 37), -1),
    Sample("log_softmax", _wide(3, 2101), 1),
    Sample("logsumexp", _wide(5, 37), 1),
    Sample("cross_entropy", _wide(9, 37), integers(37, 9), ignore_index=3),
    Sample("ctc_loss", normal(37, 3, 5), integers(5, 3, 19, low=1), [37, 30, 0], [19, 4, 0]),
    Sample("embedding_bag", integers(7, 23), normal(7, 19), values([0, 5, 5]), padding_idx=2),
    Sample("embedding_bag", integers(7, 3, 5), normal(7, 19), mode="max"),
    Sample("layer_norm", normal(3, 5, 37), (37,), normal(37), normal(37)),
    Sample("rms_norm", normal(3, 2101), (2101,)),
    Sample("batch_norm", normal(3, 5, 7, 9), None, None, normal(5), normal(5), True),
    Sample("batch_norm", normal(21, 37), None, None, normal(37), None, True),
    Sample("group_norm", normal(3, 6, 7, 5), 2, normal(6), normal(6)),
    Sample("group_norm", normal(3, 38, 2, 5), 2, normal(38), normal(38)),
    Sample("sort", normal(3, 701), 1),
    _recurrent("lstm", 4, 21, (normal(2, 13, 21), normal(2, 13, 21))),
    _recurrent("gru", 3, 35, normal(2, 13, 35)),
    _recurrent("lstm", 4, 21, (normal(2, 2, 21), normal(2, 2, 21)), batch=2),
    Sample("amax", normal(5, 37, 3), (0, 1)),
    Sample("amin", normal(5, 37), 1),
    Sample("mean", normal(5, 37), 1),
    Sample("sum", normal(3, 11, 1, 5, 19), (1, 3)),
    Sample("mul", normal(3, 7, 2101), normal(7, 2101)),
    Sample("std", normal(5, 37), 1),
    Sample("vector_norm", normal(5, 37), dim=0),
    Sample("cdist", normal(2, 5, 7), normal(3, 7)),
    Sample("prod", between(0.5, 1.5, 5, 37), 1),
    Sample("cumprod", between(0.25, 1.75, 19, 37), 1),
    Sample("cumprod", between(0.25, 1.75, 37, 3), 0),
    Sample("linalg.solve_triangular", separated(5, 3, 3), normal(5, 3, 2), upper=True),
    Sample("linalg.cholesky", hermitian(5, 3, 3)),
    Sample("linalg.svdvals", separated(5, 3, 2)),
    Sample("linalg.solve", pivoted(3, 19, 19), normal(3, 19, 37)),
    Sample("linalg.lu_factor", pivoted(2, 19, 37)),
    Sample("sort", normal(5, 37), 1, True),
    Sample("median", normal(2311, 2), 0),
    Sample("topk", normal(3, 701), 3),
    Sample("topk", normal(3, 37), 12, largest=False),
    _conv((5, 3, 19, 18), (4, 3, 3, 2), (2, 3), (1, 2), (1, 2)),
    _conv((2, 3, 32, 29), (7, 3, 2, 1), 4),
    _conv((3, 6, 7, 6), (9, 2, 3, 2), 1, 1, (2, 1), 3),
    _conv((3, 3, 7, 6), (6, 1, 3, 3), 2, 1, 1, 3),
    _conv((2, 5, 7, 9), (5, 1, 3, 2), 1, (1, 0), (1, 3), 5),
    _conv((2, 3, 8, 7), (3, 1, 3, 3), (2, 3), 1, 1, 3),
    _conv((3, 4, 11, 9), (6, 2, 3, 2), (3, 2), (0, 1), 1, 2),
    _conv((2, 5, 23, 25), (5, 5, 1, 1)),
    _conv((7, 19, 3, 2), (5, 19, 1, 1)),
    _conv((3, 32, 5, 4), (7, 32, 3, 3), 1, 1),
    _conv((3, 19, 3, 4), (19, 1, 3, 3), 1, 1, 1, 19),
    Sample("max_pool2d", normal(3, 19, 3, 5), 2, 1, 1),
    _conv((3, 4, 41, 15), (6, 2, 2, 3), 1, (1, 2), (2, 1), 2),
    _conv((3, 4, 431), (5, 4, 4), 3, 2, 2),
    _conv((2, 4, 9, 11, 6), (3, 4, 2, 3, 2), (1, 2, 2), 1),
    Sample("max_pool2d", normal(3, 2, 7, 9), (3, 2), (2, 1), 1, (1, 2), True),
    Sample("interpolate", normal(2, 3, 5, 7), (9, 4), mode="bilinear"),
    Sample("grid_sample", normal(2, 19, 4, 7), _on_pixels(2, 5, 5, 2)),
    Sample("grid_sample", normal(3, 2, 4, 7), _on_pixels(3, 5, 5, 2)),
    Sample("grid_sample", normal(3, 2, 4, 3, 5), _on_pixels(3, 2, 3, 5, 3), padding_mode="border"),
    _attention(131, 131, is_causal=True),
    _attention(101, 111, mask(101, 111), 0.3, dropout_key=KEY),
    _attention(101, 111, normal(2, 1, 1, 111)),
]

MAPPED = [
    Sample("linear_cross_entropy", normal(3, 5, 4), normal(7, 4), integers(7, 5)),
]
"""Run under `vmap` over the first dim of their first argument."""
