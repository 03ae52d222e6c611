"""Samples of the losses that go element by element, or row by row."""

import operator

from fvjp._samples.sample import Sample, between, fixed, normal, positive, values

_PAIR = normal(2, 3), normal(2, 3)
_WEIGHTS = fixed(positive(2, 3))
_PROBABILITIES = between(0.05, 0.95, 2, 3)
_LABELS = between(0, 1, 2, 3)
_SIGNS = values([1, -1])
_TRIPLET = normal(2, 2), normal(2, 2), normal(2, 2)

TABLE = [
    Sample("soft_margin_loss", normal(2, 2), _SIGNS),
    Sample("multilabel_soft_margin_loss", normal(2, 2), between(0, 1, 2, 2), positive(2)),
    Sample("poisson_nll_loss", normal(3), positive(3), full=True),
    Sample("poisson_nll_loss", positive(3), positive(3), False, eps=0.25),
    Sample("gaussian_nll_loss", normal(2, 2), normal(2, 2), positive(2)),
    Sample("gaussian_nll_loss", normal(6), normal(6), between(0, 2, 6), True, 1.0),
    Sample("margin_ranking_loss", normal(2), normal(2), _SIGNS, 1.0),
    Sample("hinge_embedding_loss", normal(2, 2), _SIGNS),
    Sample("cosine_embedding_loss", positive(2, 2), positive(2, 2), _SIGNS, 0.25),
    Sample("triplet_margin_loss", *_TRIPLET, eps=0.25, swap=True),
    Sample("triplet_margin_with_distance_loss", *_TRIPLET, distance_function=operator.mul),
    Sample("triplet_margin_with_distance_loss", *_TRIPLET).made_complex(),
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
