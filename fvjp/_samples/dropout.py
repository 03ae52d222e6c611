"""Samples of dropout."""

from fvjp._samples.sample import KEY, Sample, normal

TABLE = [
    Sample("dropout", normal(3, 4), 0.25, key=KEY),
    Sample("dropout", normal(3), 1.0, key=KEY),
    Sample("dropout", normal(3), training=False),
    Sample("dropout2d", normal(2, 3, 2, 2), key=KEY),
    Sample("dropout2d", normal(2, 4, 3), 0.25, key=KEY),
]
