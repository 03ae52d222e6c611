"""The schemes of `torch.nn.init`. Each takes a key and a shape where PyTorch takes a tensor."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import DEFAULT_FLOAT, DType, as_dtype, is_floating, widened
from fvjp._tensor import Tensor

Mode = Literal["fan_in", "fan_out"]

_CONVOLUTIONS = [f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)]
_GAINS = {
    **dict.fromkeys(["linear", *_CONVOLUTIONS, "sigmoid"], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale that keeps a signal's variance through `nonlinearity`. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"nonlinearity must be one of {known}, not {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _drawn_in(dtype: DType) -> np.dtype:
    """Half precision is drawn in float32: its own draws take too few values, and lean low."""
    if not is_floating(as_dtype(dtype)):
        raise TypeError(f"dtype must be floating point, not {as_dtype(dtype)}")
    return widened(as_dtype(dtype))


def _tensor(values: Array | np.ndarray, dtype: DType) -> Tensor:
    return Tensor(jnp.asarray(values, as_dtype(dtype)))


def _fans(shape: Sequence[int]) -> dict[str, int]:
    if len(shape) < 2:
        raise ValueError(f"fan in and fan out need a shape of 2 or more dims, not {tuple(shape)}")
    field = math.prod(shape[2:])
    # An empty weight has nothing to scale.
    return {"fan_in": max(shape[1] * field, 1), "fan_out": max(shape[0] * field, 1)}


def constant(shape: Sequence[int], val: float, *, dtype: DType = DEFAULT_FLOAT) -> Tensor:
    """`val` everywhere."""
    return Tensor(jnp.full(shape, val, as_dtype(dtype)))


def zeros(shape: Sequence[int], *, dtype: DType = DEFAULT_FLOAT) -> Tensor:
    """0 everywhere."""
    return constant(shape, 0, dtype=dtype)


def ones(shape: Sequence[int], *, dtype: DType = DEFAULT_FLOAT) -> Tensor:
    """1 everywhere."""
    return constant(shape, 1, dtype=dtype)


def eye(shape: Sequence[int], *, dtype: DType = DEFAULT_FLOAT) -> Tensor:
    """The weight with which `linear` passes its inputs on."""
    if len(shape) != 2:
        raise ValueError(f"eye needs a shape of 2 dims, not {tuple(shape)}")
    return _tensor(np.eye(shape[0], shape[1]), dtype)


def dirac(shape: Sequence[int], groups: int = 1, *, dtype: DType = DEFAULT_FLOAT) -> Tensor:
    """The weight with which a convolution passes its input channels on."""
    if len(shape) not in (3, 4, 5) or groups < 1 or shape[0] % groups:
        raise ValueError(
            f"dirac needs 3 to 5 dims, the first a multiple of groups={groups}, not {tuple(shape)}"
        )
    values = np.zeros(shape)
    centres: Any = (slice(None), slice(None), *(size // 2 for size in shape[2:]))
    values[centres] = np.tile(np.eye(shape[0] // groups, shape[1]), (groups, 1))
    return _tensor(values, dtype)


def uniform(
    key: Array,
    shape: Sequence[int],
    a: float = 0.0,
    b: float = 1.0,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Uniform between `a` and `b`."""
    if a > b:
        raise ValueError(f"uniform needs a ≤ b, but they are {a} and {b}")
    return _tensor(jax.random.uniform(key, shape, _drawn_in(dtype), a, b), dtype)


def normal(
    key: Array,
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Normal."""
    if std < 0:
        raise ValueError(f"std must not be negative, but it is {std}")
    return _tensor(mean + std * jax.random.normal(key, shape, _drawn_in(dtype)), dtype)


def trunc_normal(
    key: Array,
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Normal, given that it lies between `a` and `b`: values, not multiples of `std` as in JAX."""
    if std <= 0 or a >= b:
        raise ValueError(f"trunc_normal needs std > 0 and a < b, but they are {std}, {a} and {b}")
    low, high = (a - mean) / std, (b - mean) / std
    # The distribution function keeps its precision in the left tail only, so mirror the right one.
    sign = -1.0 if low + high > 0 else 1.0
    start, stop = sorted(math.erfc(-sign * bound / math.sqrt(2)) / 2 for bound in (low, high))
    limits = jnp.finfo(_drawn_in(dtype))
    if stop <= limits.tiny:
        raise ValueError(f"trunc_normal: [{a}, {b}] lies too many stds from the mean {mean}")
    # Half a step off each end: a quantile of exactly 0 or 1 would land on a far bound.
    draws = jax.random.uniform(key, shape, limits.dtype) + limits.epsneg
    quantiles = jnp.clip(start + (stop - start) * draws, limits.tiny, 1 - limits.epsneg)
    return _tensor(jnp.clip(mean + sign * std * jax.scipy.special.ndtri(quantiles), a, b), dtype)


def xavier_uniform(
    key: Array, shape: Sequence[int], gain: float = 1.0, *, dtype: DType = DEFAULT_FLOAT
) -> Tensor:
    """Uniform, with variance `2·gain²/(fan_in + fan_out)`."""
    bound = gain * math.sqrt(6 / sum(_fans(shape).values()))
    return uniform(key, shape, -bound, bound, dtype=dtype)


def xavier_normal(
    key: Array, shape: Sequence[int], gain: float = 1.0, *, dtype: DType = DEFAULT_FLOAT
) -> Tensor:
    """Normal, with variance `2·gain²/(fan_in + fan_out)`."""
    return normal(key, shape, 0, gain * math.sqrt(2 / sum(_fans(shape).values())), dtype=dtype)


def _kaiming_std(shape: Sequence[int], a: float, mode: Mode, nonlinearity: str) -> float:
    fans = _fans(shape)
    if mode not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform(
    key: Array,
    shape: Sequence[int],
    a: float = 0,
    mode: Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Uniform, with variance `gain²/fan`. `a` is the slope of `leaky_relu`."""
    bound = math.sqrt(3) * _kaiming_std(shape, a, mode, nonlinearity)
    return uniform(key, shape, -bound, bound, dtype=dtype)


def kaiming_normal(
    key: Array,
    shape: Sequence[int],
    a: float = 0,
    mode: Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Normal, with variance `gain²/fan`. `a` is the slope of `leaky_relu`."""
    return normal(key, shape, 0, _kaiming_std(shape, a, mode, nonlinearity), dtype=dtype)


def orthogonal(
    key: Array, shape: Sequence[int], gain: float = 1.0, *, dtype: DType = DEFAULT_FLOAT
) -> Tensor:
    """`gain` times a random orthogonal matrix, with the dims after the first flattened."""
    if len(shape) < 2:
        raise ValueError(f"orthogonal needs a shape of 2 or more dims, not {tuple(shape)}")
    matrix = jax.random.orthogonal(key, shape[0], dtype=_drawn_in(dtype), m=math.prod(shape[1:]))
    return _tensor(gain * matrix.reshape(shape), dtype)


def sparse(
    key: Array,
    shape: Sequence[int],
    sparsity: float,
    std: float = 0.01,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Tensor:
    """Normal, with the share `sparsity` of each column, rounded up, set to 0."""
    if len(shape) != 2 or not 0 <= sparsity <= 1:
        raise ValueError(
            f"sparse needs 2 dims and a sparsity from 0 to 1, not {tuple(shape)} and {sparsity}"
        )
    value_key, order_key = jax.random.split(key)
    ranks = jax.random.permutation(order_key, jnp.indices(shape)[0], independent=True)
    values = normal(value_key, shape, 0, std, dtype=dtype).data
    return Tensor(jnp.where(ranks < math.ceil(sparsity * shape[0]), 0, values))
