"""Samples of the arithmetic, the comparisons and the activations."""

from math import inf, nan

from fvjp._samples.sample import Input, Sample, between, integers, mask, normal, positive, values


def _wide(*shape: int) -> Input:
    """Reaches the kinks at ±3 and 6."""
    return Input(shape, lambda rng: 4 * rng.standard_normal(shape))


_ON_THE_WHOLE_LINE = """
    neg abs sign floor ceil round trunc square exp exp2 expm1 sin cos tan atan sinh cosh asinh erf
    erfc relu leaky_relu elu selu celu hardtanh sigmoid tanh softplus logsigmoid softsign gelu silu
    mish nan_to_num
"""
_ON_POSITIVE_NUMBERS = "sqrt rsqrt reciprocal log log2 log10 log1p lgamma"
_ON_ANY_PAIR = "add sub mul maximum minimum atan2 logaddexp clamp_min clamp_max"
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or"
_ON_BITS = "and or xor left_shift right_shift"
_KINKS = values([-4.0, -3, -1, 0, 1, 3, 6, 7])
_SPECIAL = values([nan, inf, -inf, 0, 1.5])

TABLE = [
    *[Sample(name, normal(2, 3)) for name in _ON_THE_WHOLE_LINE.split()],
    *[Sample(name, positive(2, 3)) for name in _ON_POSITIVE_NUMBERS.split()],
    *[Sample(name, between(-0.9, 0.9, 2, 3)) for name in ("asin", "acos", "atanh", "erfinv")],
    *[Sample(name, normal(2, 3), normal(3)) for name in _ON_ANY_PAIR.split()],
    *[Sample(name, normal(2, 3), normal(3)) for name in _COMPARISONS.split()],
    *[Sample(name, _wide(2, 4)) for name in ("relu6", "hardsigmoid", "hardswish")],
    *[Sample(name, _KINKS) for name in ("relu6", "hardsigmoid", "hardswish", "hardtanh")],
    *[Sample(name, _SPECIAL) for name in ("isnan", "isinf", "isfinite", "logical_not")],
    *[
        Sample(f"bitwise_{name}", integers(9, 2, 3, low=-9), integers(5, 3))
        for name in _ON_BITS.split()
    ],
    Sample("bitwise_not", integers(9, 4, low=-9)),
    Sample("bitwise_not", mask(4)),
    Sample("add", normal(2, 1), normal(1, 3), alpha=-2.5),
    Sample("add", normal(0, 3), normal()),
    Sample("add", mask(4), mask(4)),
    Sample("sub", normal(), 3, alpha=2),
    Sample("sub", integers(9, 4), integers(9, 4), alpha=3),
    Sample("mul", normal(2, 1, 3), normal(4, 1)),
    Sample("mul", normal(3), mask(2, 3)),
    Sample("div", normal(2, 3), positive(3)),
    Sample("div", _wide(2, 3), 3.0, rounding_mode="floor"),
    Sample("div", _wide(2, 3), between(-3, -0.5, 3), rounding_mode="trunc"),
    Sample("div", integers(9, 8, low=-9), -2, rounding_mode="floor"),
    Sample("addcmul", normal(2, 3), normal(3), normal(2, 1), value=0.5),
    Sample("addcdiv", normal(2, 3), normal(3), positive(2, 1), value=-2),
    Sample("lerp", normal(2, 3), normal(3), normal(2, 1)),
    Sample("lerp", normal(3), normal(3), 0.75),
    Sample("remainder", _wide(2, 3), positive(3)),
    Sample("remainder", _wide(2, 3), between(-3, -0.5, 3)),
    Sample("remainder", integers(9, 8, low=-9), -4),
    Sample("fmod", _wide(2, 3), positive(3)),
    Sample("fmod", integers(9, 8, low=-9), 4),
    Sample("round", _wide(2, 3), decimals=2),
    Sample("round", _wide(2, 3), decimals=-1),
    Sample("pow", positive(2, 3), normal(3)),
    Sample("pow", normal(2, 3), 3),
    Sample("pow", normal(2, 3), 0),
    Sample("pow", between(-3, -0.5, 4), -2),
    Sample("pow", between(0, 2, 6), 1.5),
    Sample("pow", 2.5, normal(3)),
    Sample("pow", integers(4, 12, low=-3), integers(5, 12, low=-2)),
    Sample("hypot", normal(2, 3), normal(3)),
    Sample("xlogy", normal(2, 3), positive(3)),
    Sample("logit", between(0.1, 0.9, 2, 3)),
    Sample("logit", between(-0.25, 1.25, 2, 4), eps=0.2),
    Sample("acosh", between(1.25, 4, 2, 3)),
    Sample("lgamma", between(-2.9, -2.1, 4)),
    Sample("clamp", normal(2, 3), between(-2, -0.25, 3), between(0.25, 2, 2, 1)),
    Sample("clamp", normal(4, 4), normal(4), normal(4, 1)),
    Sample("clamp", normal(2, 3), -1, 1),
    Sample("clamp", normal(2, 3), max=0),
    Sample("clamp", integers(9, 6), 2, 5),
    Sample("nan_to_num", _SPECIAL, 2.0, neginf=-7.0),
    Sample("gelu", normal(2, 3), approximate="tanh"),
    Sample("leaky_relu", normal(2, 3), -0.5),
    Sample("prelu", normal(2, 3, 2), normal(3)),
    Sample("prelu", normal(4), normal(1)),
    Sample("prelu", normal(), normal()),
    Sample("elu", normal(2, 3), 0.25),
    Sample("celu", normal(2, 3), 2.5),
    Sample("hardtanh", _wide(2, 3), -2, 0.5),
    Sample("softplus", normal(2, 3), -2.0),
    Sample("softplus", _wide(2, 3), 3.0, 60.0),
    Sample("hardshrink", normal(2, 3), 1.0),
    Sample("softshrink", normal(2, 3), 1.0),
    Sample("tanhshrink", _wide(2, 3)),
    Sample("threshold", normal(2, 3), 0, -2.5),
    Sample("softmin", normal(2, 3), 0),
    Sample("glu", normal(2, 4)),
    Sample("glu", normal(4, 0), 0),
]
