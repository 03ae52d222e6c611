"""Calls on odd shapes that reach the GPU's bodies where the other cases do not."""

from fvjp._samples.sample import Sample, normal

CASES = [
    Sample("group_norm", normal(3, 6, 7), 2, normal(6), normal(6)),
    Sample("softmax", normal(5, 37), 1),
    Sample("log_softmax", normal(5, 37), 0),
]
