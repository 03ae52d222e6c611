"""Samples of the norm layers and of attention."""

from math import inf

from fvjp._samples.sample import Sample, fixed, mask, normal, positive, values

_RUNNING = fixed(normal(3)), fixed(positive(3))
_ATTENTION = "scaled_dot_product_attention"
_QKV = normal(2, 3, 2), normal(2, 4, 2), normal(2, 4, 3)

TABLE = [
    Sample("local_response_norm", normal(1, 3, 2), 2, 0.5),
    Sample("local_response_norm", normal(1, 3, 1, 2), 9, 2.0, 1.5, 0.25),
    Sample("layer_norm", normal(3, 4), (4,), normal(4), normal(4)),
    Sample("layer_norm", normal(2, 3, 2), (3, 2), None, normal(3, 2), 0.1),
    Sample("layer_norm", normal(5), [5]),
    Sample("layer_norm", normal(2, 1, 3), (1, 3), normal(1, 3)),
    Sample("layer_norm", normal(0, 4), (4,), normal(4), normal(4)),
    Sample("rms_norm", normal(3, 4), (4,), normal(4), 1e-6),
    Sample("rms_norm", normal(2, 3, 2), (3, 2)),
    Sample("group_norm", normal(2, 4, 2), 2, normal(4), normal(4)),
    Sample("group_norm", normal(2, 6), 2, eps=0.5),
    Sample("group_norm", normal(2, 3, 2, 3), 3, normal(3)),
    Sample("batch_norm", normal(3, 3, 2), None, None, normal(3), normal(3), True),
    Sample("batch_norm", normal(2, 3, 2, 2), *_RUNNING, normal(3), normal(3), True, 0.3, 0.1),
    Sample("batch_norm", normal(4, 3), *_RUNNING, training=True),
    Sample("batch_norm", normal(2, 3, 2), *_RUNNING, normal(3), normal(3)),
    Sample("batch_norm", normal(1, 3), *_RUNNING),
    Sample("instance_norm", normal(2, 2, 4), weight=normal(2), bias=normal(2)),
    Sample("instance_norm", normal(2, 3, 2, 3), *_RUNNING, momentum=0.25),
    Sample("instance_norm", normal(2, 3, 2), *_RUNNING, normal(3), use_input_stats=False),
    Sample(_ATTENTION, normal(1, 2, 2), normal(1, 3, 2), normal(1, 3, 2), normal(2, 3)),
    Sample(_ATTENTION, *_QKV, is_causal=True, scale=0.3),
    Sample(_ATTENTION, *_QKV, mask(2, 1, 4)),
    Sample(_ATTENTION, *_QKV, values([[False] * 4, [True, False] * 2, [True] * 4])),
    Sample(_ATTENTION, *_QKV, values([[0.0, -inf, 1.0, 2.0], [-inf] * 4, [0.5] * 4])),
    Sample(_ATTENTION, normal(2, 4, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 3), enable_gqa=True),
    Sample(_ATTENTION, normal(3, 2), normal(2, 1, 2, 2), normal(2, 2), is_causal=True),
]
