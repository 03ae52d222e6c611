"""Samples of the reductions, the softmaxes and sorting."""

from math import inf, nan

import numpy as np

from fvjp._samples.sample import Sample, complex_normal, integers, mask, normal, values

_WITH_NAN = values([[1.0, nan, -2.0], [0.5, 3.0, nan]])
_MASKED = values([[1.5, -inf, -0.25], [-inf, 2.0, -inf]])

TABLE = [
    Sample("pairwise_distance", normal(2, 3), normal(3)),
    Sample("pdist", normal(3, 2)),
    *(
        sample
        for name in ("sum", "mean", "amax", "amin", "max", "min", "var", "std", "logsumexp")
        for sample in (
            Sample(name, normal(2, 3), 1),
            Sample(name, normal(2, 3, 4), (0, -1), keepdim=True),
            Sample(name, normal(0, 3), 1),
        )
    ),
    *(Sample(name, normal(), 0) for name in ("sum", "mean", "amax", "max", "logsumexp")),
    *(Sample(name, normal(2, 3)) for name in ("sum", "mean", "amin", "max", "min", "std")),
    Sample("sum", integers(5, 2, 3), 0),
    Sample("mean", normal(0, 3), 0),
    Sample("max", normal(2, 3), normal(3)),
    Sample("max", _WITH_NAN, 1),
    Sample("amin", _WITH_NAN, 0),
    Sample("amax", integers(5, 2, 3), 0),
    Sample("argmax", normal(2, 3), 1),
    Sample("argmax", _WITH_NAN, keepdim=True),
    Sample("argmin", normal(2, 3), 0, True),
    Sample("argmin", _WITH_NAN),
    Sample("var", normal(2, 3), False),
    Sample("var", normal(4, 3), 0, correction=2.5),
    Sample("std", normal(4, 3), 0, False, True),
    Sample("var_mean", normal(2, 3), 1),
    Sample("std_mean", normal(2, 3), 1, keepdim=True, correction=0),
    Sample("nansum", normal(2, 3), 1),
    Sample("nansum", _WITH_NAN, 0, True),
    Sample("nanmean", normal(2, 3), 1),
    Sample("nanmean", _WITH_NAN),
    Sample("all", mask(2, 3), 1),
    Sample("all", normal(2, 3, 2), (0, 2), True),
    Sample("any", mask(2, 3)),
    Sample("any", mask(2, 0), 1),
    *(
        sample
        for name in ("cumsum", "cumprod", "cummax", "logcumsumexp", "prod", "sort")
        for sample in (
            Sample(name, normal(2, 4), 1),
            Sample(name, normal(7, 5), 0),
            Sample(name, normal(), -1),
            Sample(name, normal(3, 0), 1),
        )
    ),
    Sample("prod", normal(2, 3)),
    Sample("prod", integers(4, 2, 3), 1, True),
    Sample("cumsum", mask(2, 3), 1),
    Sample("cummax", _WITH_NAN, 1),
    Sample("logsumexp", _MASKED, 1),
    Sample("sort", normal(3, 9), descending=True),
    Sample("sort", _WITH_NAN, 1, True),
    Sample("sort", integers(3, 2, 9), descending=True),
    Sample("argsort", normal(2, 6)),
    Sample("argsort", mask(5, 2), 0, True),
    Sample("topk", normal(2, 5), 3),
    Sample("topk", normal(9, 2), 4, 0, largest=False),
    Sample("topk", _WITH_NAN, 2, largest=False),
    Sample("topk", _WITH_NAN, 2),
    Sample("topk", integers(3, 2, 9), 4),
    Sample("topk", normal(2, 5), 0),
    *(
        sample
        for name in ("softmax", "log_softmax")
        for sample in (
            Sample(name, normal(2, 4), -1),
            Sample(name, normal(3, 2, 2), 0),
            Sample(name, _MASKED, 1),
            Sample(name, normal(), 0),
            Sample(name, normal(2, 0), 1),
        )
    ),
    Sample("vector_norm", normal(2, 3), dim=1),
    *(Sample("vector_norm", normal(4, 3), p, 1) for p in (0, 1, 3, 0.5, inf, -inf)),
    Sample("vector_norm", values([[1.0, -2.0], [3.0, 0.75]]), -1.5, 0, True),
    Sample("vector_norm", normal(0, 3), dim=0),
    Sample("norm", normal(2, 3)),
    Sample("norm", normal(2, 3, 2), 1, (0, 2), True),
    Sample("norm", values([[[2.0, 1.0], [-1.0, 3.0], [0.25, 1.0]]]), "nuc", (1, 2)),
    Sample("normalize", normal(2, 4)),
    Sample("normalize", normal(3, 4), 1, 0, 2.0),
    Sample("cosine_similarity", normal(2, 4), normal(2, 4)),
    Sample("cosine_similarity", normal(3, 1, 4), normal(2, 1), -1, 1.5),
    Sample("cdist", normal(2, 3), normal(3, 3)),
    *(Sample("cdist", normal(2, 1, 3, 2), normal(2, 4, 2), p) for p in (0, 1, 1.5, inf)),
    Sample("cdist", normal(2, 0), normal(3, 0)),
    # These take complex numbers only to cast them.
    *[
        Sample(name, complex_normal(3), 0, dtype=np.dtype("float64"))
        for name in ("softmax", "log_softmax", "softmin")
    ],
]
