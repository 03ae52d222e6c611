"""Calls on odd shapes that reach the GPU's bodies where the other cases do not."""

from fvjp._samples.sample import Sample, normal, values

CASES = [
    Sample("group_norm", normal(3, 6, 7), 2, normal(6), normal(6)),
    Sample("batch_norm", normal(65, 3, 2, 5), None, None, normal(3), normal(3), True),
    Sample("softmax", normal(5, 37), 1),
    Sample("log_softmax", normal(5, 37), 0),
    Sample("relu6", values([1.0, -0.0, 0.0, 6.0, -2.0, 7.0, 5.5, 1e-30])),
    Sample("hardtanh", values([-0.5, -0.0, 0.0, -1.0, 1.0, -3.0]), -1.0, 0.0),
    Sample("hardtanh", values([0.5, -1.0, 1.0, 0.0, 3.0, -3.0])),
]
