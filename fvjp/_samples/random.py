"""Samples of the ops that draw."""

from fvjp._samples.sample import KEY, Sample, between, fixed, normal, positive, values

_ATTENTION = "multi_head_attention_forward"
_NO_EXTRA_KEYS = None, None, False

TABLE = [
    Sample("rand", 2, 3, key=KEY),
    Sample("randn", (2, 3), key=KEY),
    Sample("rand_like", fixed(normal(3)), key=KEY),
    Sample("randn_like", fixed(normal(3)), key=KEY),
    Sample("randint", -3, 7, (4,), key=KEY),
    Sample("randperm", 5, key=KEY),
    Sample("normal", fixed(normal(2, 3)), fixed(positive(3)), key=KEY),
    Sample("bernoulli", fixed(between(0, 1, 6)), key=KEY),
    Sample("multinomial", fixed(positive(2, 4)), 3, key=KEY),
    Sample("gumbel_softmax", normal(2, 3), 0.5, key=KEY),
    Sample("gumbel_softmax", normal(3, 2), hard=True, dim=0, key=KEY),
    Sample("dropout", normal(3, 4), 0.25, key=KEY),
    Sample("dropout", normal(3), 1.0, key=KEY),
    Sample("dropout", normal(3), training=False),
    Sample("dropout1d", normal(4, 2), key=KEY),
    Sample("dropout2d", normal(2, 3, 2, 2), key=KEY),
    Sample("dropout2d", normal(2, 4, 3), 0.25, key=KEY),
    Sample("dropout3d", normal(2, 2, 1, 1, 2), key=KEY),
    Sample("alpha_dropout", normal(6), 0.4, True, key=KEY),
    Sample("feature_alpha_dropout", normal(2, 2, 2), training=True, key=KEY),
    Sample("feature_alpha_dropout", normal(2, 2)).made_complex(),
    Sample("rrelu", normal(6), training=True, key=KEY),
    Sample("rrelu", normal(6), 0.1, 0.5),
    Sample("fractional_max_pool2d", normal(1, 3, 5), 2, (1, 3), key=KEY),
    Sample(
        "fractional_max_pool2d",
        *(normal(2, 2, 9, 11), (2, 3), None, (0.6, 0.5), True, fixed(between(0, 1, 2, 2, 2))),
    ),
    Sample("fractional_max_pool3d", normal(1, 2, 2, 5), (1, 1, 2), (1, 1, 3), key=KEY),
    Sample(
        _ATTENTION,
        *(normal(1, 2), normal(2, 2), normal(2, 2), 2, 2, normal(6, 2), None, *_NO_EXTRA_KEYS),
        *(0.0, normal(2, 2), None),
    ),
    Sample(
        _ATTENTION,
        *(normal(3, 2, 4), normal(2, 2, 3), normal(2, 2, 1), 4, 2, None, normal(12)),
        *(normal(1, 1, 4), normal(1, 1, 4), True, 0.25, normal(4, 4), normal(4), True),
        *(values([[False, True], [False, False]]), True, values([[[False, False]] * 3] * 4), True),
        *(normal(4, 4), normal(4, 3), normal(4, 1)),
        average_attn_weights=False,
        dropout_key=KEY,
    ),
]
