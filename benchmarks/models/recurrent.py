"""A language model of two LSTM layers, at the sizes of Zaremba, Sutskever and Vinyals's."""

from benchmarks import steps
from benchmarks.models.parts import Mode, Model, Ops, Params, X, affine, small, weight
from benchmarks.workload import Random, label, normal


def _lstm(ops: Ops, params: Params, mode: Mode, tokens: X) -> X:
    x = ops.embedding(tokens, params["words"]["table"])
    return ops.lstm(x, [params["first"], params["second"]], mode.training)


def lstm(rng: Random, batch: int, length: int, width: int, words: int) -> Model:
    params = {"words": {"table": normal(rng, words, width)}, "head": affine(rng, words, width)}
    for layer in ("first", "second"):
        params[layer] = {name: weight(rng, 4 * width, width) for name in ("w_ih", "w_hh")}
        params[layer] |= {name: small(rng, 4 * width) for name in ("b_ih", "b_hh")}
    tokens, targets = rng.integers(words, size=(2, batch, length))
    size = f"{label(tokens.shape)} tokens, 2 layers of {width}"
    return Model(size, _lstm, params, (tokens,), targets)


CASES = steps.cases(
    "lstm",
    lstm,
    large=(32, 70, 650, 10000),
    small=(20, 20, 200, 10000),
    single=(1, 70, 650, 10000),
    gpu=(128, 70, 650, 10000),
    tiny=(2, 5, 6, 11),
)
