"""Samples of the reductions."""

from fvjp._samples.sample import Sample, integers, normal

TABLE = [
    Sample("sum", normal(2, 3), 1),
    Sample("sum", normal(2, 3, 4), (0, -1), keepdim=True),
    Sample("sum", normal(), 0),
    Sample("sum", normal(0, 3)),
    Sample("sum", integers(5, 2, 3), 0),
    Sample("mean", normal(2, 3), 1),
]
