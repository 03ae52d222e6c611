"""Samples of the losses over classes."""

from fvjp._samples.sample import Sample, between, fixed, integers, normal, positive, values

_WEIGHT = fixed(positive(4))
_SOME_IGNORED = values([2, -100, 0])
_LINEAR = "linear_cross_entropy"

TABLE = [
    *(
        sample
        for name in ("cross_entropy", "nll_loss")
        for sample in (
            Sample(name, normal(3, 4), integers(4, 3)),
            Sample(name, normal(3, 4), _SOME_IGNORED, _WEIGHT),
            Sample(name, normal(2, 4, 3), integers(4, 2, 3), ignore_index=1, reduction="none"),
            Sample(name, normal(4), integers(4), _WEIGHT, reduction="sum"),
            Sample(name, normal(2, 4), values([-100, -100])),
            Sample(name, normal(0, 4), integers(4, 0), reduction="sum"),
        )
    ),
    Sample("cross_entropy", normal(3, 4), _SOME_IGNORED, _WEIGHT, label_smoothing=0.25),
    Sample("cross_entropy", normal(3, 4), between(0, 1, 3, 4)),
    Sample(
        "cross_entropy", normal(2, 4, 2), between(0, 1, 2, 4, 2), positive(4), label_smoothing=0.5
    ),
    Sample("multi_margin_loss", normal(2, 3), integers(3, 2), 2, 0.75, fixed(positive(3))),
    Sample("multilabel_margin_loss", normal(2, 4), values([[3, 0, 3, -1], [1, -1, 2, 0]])),
    Sample("ctc_loss", normal(3, 1, 3), values([[2, 1]]), [3], [2]),
    Sample(_LINEAR, normal(3, 2), normal(4, 2), integers(4, 3), linear_bias=normal(4)),
    Sample(_LINEAR, normal(14, 2), normal(4, 2), integers(4, 14), weight=_WEIGHT, ignore_index=1),
    Sample(_LINEAR, normal(5, 2), normal(4, 2), between(0, 1, 5, 4), label_smoothing=0.25),
    Sample(_LINEAR, normal(10, 2), normal(4, 3, 2), integers(4, 10, 3), reduction="none"),
    Sample(_LINEAR, normal(2), normal(4, 2), integers(4), reduction="sum"),
    Sample(_LINEAR, normal(2, 3), normal(4, 3), values([-100, -100])),
]
