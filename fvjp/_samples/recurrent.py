"""Samples of the recurrent layers."""

from fvjp._samples.sample import Input, Sample, normal


def _weights(rows: int, features: int, size: int, biases: bool = True) -> list[Input]:
    return [normal(rows, features), normal(rows, size), *[normal(rows)] * (2 * biases)]


_TWO_BY_TWO = 2 * _weights(6, 3, 2, biases=False) + 2 * _weights(6, 4, 2, biases=False)
_PROJECTED = [*2 * [*_weights(12, 3, 2), normal(2, 3)], *2 * [*_weights(12, 4, 2), normal(2, 3)]]
_ONE_LAYER = True, 1, 0.0, False, False, False

TABLE = [
    Sample("gru_cell", normal(2, 1), normal(2, 2), *_weights(6, 1, 2)),
    Sample("gru_cell", normal(3, 4), normal(3, 2), *_weights(6, 4, 2, biases=False)),
    Sample("lstm_cell", normal(2, 2), (normal(2, 1), normal(2, 1)), *_weights(4, 2, 1)),
    Sample("lstm_cell", normal(3, 4), (normal(3, 2), normal(3, 2)), *_weights(8, 4, 2, False)),
    Sample("gru", normal(3, 2, 2), normal(1, 2, 1), _weights(3, 2, 1), *_ONE_LAYER),
    Sample("gru", normal(2, 5, 3), normal(4, 2, 2), _TWO_BY_TWO, False, 2, 0.5, False, True, True),
    Sample("lstm", normal(3, 2, 2), 2 * [normal(1, 2, 1)], _weights(4, 2, 1), *_ONE_LAYER),
    Sample(
        "lstm",
        normal(4, 2, 3),
        (normal(4, 2, 2), normal(4, 2, 3)),
        _PROJECTED,
        *(True, 2, 0.0, True, True, False),
    ),
]
