"""Samples of the losses that go element by element."""

from fvjp._samples.sample import Sample, between, fixed, normal, positive

_PAIR = normal(2, 3), normal(2, 3)
_WEIGHTS = fixed(positive(2, 3))
_PROBABILITIES = between(0.05, 0.95, 2, 3)
_LABELS = between(0, 1, 2, 3)

TABLE = [
    Sample("mse_loss", *_PAIR),
    Sample("mse_loss", *_PAIR, weight=positive(2, 3)),
    Sample("mse_loss", *_PAIR, reduction="none"),
    Sample("mse_loss", normal(0, 3), normal(0, 3)),
    Sample("l1_loss", *_PAIR),
    Sample("l1_loss", *_PAIR, reduction="sum", weight=_WEIGHTS),
    Sample("l1_loss", normal(), normal()),
    Sample("smooth_l1_loss", *_PAIR),
    Sample("smooth_l1_loss", *_PAIR, reduction="none", beta=2.0),
    Sample("smooth_l1_loss", *_PAIR, beta=0.0),
    Sample("huber_loss", *_PAIR),
    Sample("huber_loss", *_PAIR, delta=0.5, weight=_WEIGHTS),
    Sample("binary_cross_entropy", _PROBABILITIES, _LABELS),
    Sample("binary_cross_entropy", _PROBABILITIES, _LABELS, fixed(positive(3)), reduction="none"),
    Sample("binary_cross_entropy_with_logits", normal(2, 3), _LABELS),
    Sample(
        "binary_cross_entropy_with_logits",
        normal(2, 3),
        _LABELS,
        _WEIGHTS,
        reduction="sum",
        pos_weight=fixed(positive(3)),
    ),
    Sample("kl_div", normal(2, 3), _PROBABILITIES, reduction="batchmean"),
    Sample("kl_div", normal(2, 3), fixed(_PROBABILITIES), reduction="none"),
    Sample("kl_div", normal(2, 3), normal(3), reduction="sum", log_target=True),
]
