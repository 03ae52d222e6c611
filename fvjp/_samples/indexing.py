"""Samples of the ops that read or write at indices and masks."""

from fvjp._samples.sample import Sample, integers, mask, normal, values

_ALL = slice(None)
_REPEATED = values([[0, 2, 0], [0, 1, 1]])
"""Along either dim, it names some place twice and leaves some place out."""

READING = [
    Sample("Tensor.__getitem__", normal(3, 4, 2), (slice(1, None), values([2, -1, 2]), 0)),
    Sample("Tensor.__getitem__", normal(5, 4), (slice(None, None, 2), None, ..., -1)),
    Sample("Tensor.__getitem__", normal(2, 3, 4), (0, _ALL, [1, 2, 1])),
    Sample("Tensor.__getitem__", normal(2, 3, 4), (integers(2, 2, 1), _ALL, integers(4, 3))),
    Sample("Tensor.__getitem__", normal(2, 3, 4), (_ALL, mask(3, 4))),
    Sample("Tensor.__getitem__", normal(3, 2), (slice(2, 1), True)),
    Sample("select", normal(2, 3), 1, -1),
    Sample("narrow", normal(2, 5), 1, 1, 3),
    Sample("narrow", normal(3), 0, -1, 0),
    Sample("gather", normal(2, 3), 1, _REPEATED),
    Sample("gather", normal(3, 4), 0, _REPEATED),
    Sample("gather", normal(), 0, values([0, 0])),
    Sample("index_select", normal(2, 3), 1, values([2, 0, 2])),
    Sample("index_select", normal(3, 2), 0, integers(1, 0)),
    Sample("take_along_dim", normal(2, 3), _REPEATED, 1),
    Sample("take_along_dim", normal(1, 3, 2), integers(3, 2, 4, 1, low=-3), 1),
    Sample("take_along_dim", normal(2, 3), _REPEATED),
    Sample("embedding", _REPEATED, normal(4, 3)),
    Sample("embedding", _REPEATED, normal(4, 3), padding_idx=-3),
    Sample("embedding", _REPEATED, normal(4, 3), padding_idx=2, scale_grad_by_freq=True),
    Sample("embedding", _REPEATED, normal(4, 3), max_norm=1.25, norm_type=3.0),
    Sample(
        "embedding_bag",
        *(values([1, 0, 1, 2]), normal(3, 2), values([0, 0, 3])),
        mode="sum",
        per_sample_weights=normal(4),
    ),
    Sample("embedding_bag", values([[1, 0, 1], [2, 2, 2]]), normal(3, 2), padding_idx=2),
    Sample("embedding_bag", integers(4, 7), normal(4, 3), values([0, 4, 4]), mode="max"),
    Sample("one_hot", _REPEATED, 4),
    Sample("one_hot", _REPEATED),
]

MASKING = [
    Sample("where", mask(2, 3), normal(2, 3), normal(3)),
    Sample("where", mask(3), normal(2, 1), 0.5),
    Sample("where", mask(2, 3)),
    Sample("masked_fill", normal(2, 3), mask(3), normal()),
    Sample("masked_fill", normal(3), mask(2, 3), -2.5),
]

WRITING = [
    Sample("scatter", normal(2, 3), 1, _REPEATED, normal(2, 3)),
    Sample("scatter", normal(4, 4), 0, _REPEATED, normal(3, 4)),
    Sample("scatter", normal(2, 3), 1, _REPEATED, value=1.5),
    Sample("scatter", normal(2, 3), 1, _REPEATED, 1.5, reduce="add"),
    Sample("scatter", normal(2, 3), 1, _REPEATED, normal(2, 3), reduce="multiply"),
    Sample("scatter_add", normal(2, 3), 1, _REPEATED, normal(2, 3)),
    Sample("scatter_add", normal(3, 4), 0, _REPEATED, normal(3, 3)),
    *[
        Sample("scatter_reduce", normal(2, 4), 1, integers(3, 2, 5), normal(2, 5), how, **options)
        for how in ("amax", "amin", "prod", "sum", "mean")
        for options in ({}, {"include_self": False})
    ],
    Sample("scatter_reduce", integers(9, 3, 3, low=-9), 0, _REPEATED, integers(9, 2, 3), "mean"),
    Sample("index_add", normal(2, 3), 1, values([2, 0, 2]), normal(2, 3), alpha=0.5),
    Sample("index_add", normal(), 0, values([0]), normal()),
    Sample("index_put", normal(3, 2), [values([2, 0, -1])], normal(3, 2)),
    Sample("index_put", normal(3, 3, 2), [_REPEATED, values([1, 0, 1])], normal(2), True),
    Sample("index_put", normal(2, 3), [mask(2, 3)], normal()),
]

TABLE = READING + MASKING + WRITING
