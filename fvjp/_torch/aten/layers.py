"""Layers and losses whose ATen form is not that of `torch.nn.functional`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fvjp import _functions as ops
from fvjp._core import OPS, widened
from fvjp._jax import default_matmul_precision
from fvjp._torch.aten.table import decomposes, translates

Sizes = Sequence[int]

UPDATED = dict.fromkeys(["batch_norm", "instance_norm"], ("running_mean", "running_var"))
"""Arguments that ops write to without declaring it. Their new values follow the result."""

translates("cross_entropy_loss")(ops.cross_entropy)
translates("nll_loss_nd", "nll_loss2d")(ops.nll_loss)
translates("log_sigmoid")(ops.logsigmoid)
translates("affine_grid_generator")(ops.affine_grid)
translates("im2col")(ops.unfold)
translates("col2im")(ops.fold)
translates("unfold")(OPS["Tensor.unfold"])
translates("constant_pad_nd")(ops.pad)
translates("_softmax")(ops.softmax)
translates("_log_softmax")(ops.log_softmax)
translates("stft.default")(partial(ops.stft, center=False))  # `torch.stft` has padded already.
translates("cholesky")(OPS["linalg.cholesky"])
decomposes("lstm.data", "gru.data")

for _rank in (1, 2, 3):
    for _name in (f"max_pool{_rank}d", f"adaptive_max_pool{_rank}d"):
        _with_indices = partial(getattr(ops, _name), return_indices=True)
        translates(_name if "adaptive" in _name else f"{_name}_with_indices")(_with_indices)
    translates(f"_adaptive_avg_pool{_rank}d")(getattr(ops, f"adaptive_avg_pool{_rank}d"))
    translates(f"reflection_pad{_rank}d")(partial(ops.pad, mode="reflect"))
    translates(f"replication_pad{_rank}d")(partial(ops.pad, mode="replicate"))


def _with_statistics(found: Any, *before: Any) -> tuple[Array, ...]:
    """A norm's result, then those running statistics that there are."""
    y, *after = found if isinstance(found, tuple) else (found, *before)
    return y, *(each for each in after if each is not None)


@translates("batch_norm")
def _(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    found = ops.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    return _with_statistics(found, running_mean, running_var)


@translates("instance_norm")
def _(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    statistics = running_mean, running_var
    found = ops.instance_norm(input, *statistics, weight, bias, use_input_stats, momentum, eps)
    return _with_statistics(found, *statistics)


@translates("embedding")
def _(weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool) -> Array:
    padding = None if padding_idx < 0 else padding_idx
    return ops.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


@translates("convolution")
def _(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Array:
    rank = weight.ndim - 2
    if transposed:
        convolve = getattr(ops, f"conv_transpose{rank}d")
        return convolve(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(ops, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)


def _upsampled(
    mode: Any,
    antialias: bool,
    input: Array,
    output_size: Sizes | None,
    scale_factors: Sequence[float] | None,
    align_corners: bool | None = None,
) -> Array:
    return ops.interpolate(input, output_size, scale_factors, mode, align_corners, None, antialias)


for _name, _mode in {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
    "_upsample_bilinear2d_aa": "bilinear",
    "_upsample_bicubic2d_aa": "bicubic",
}.items():
    translates(f"{_name}.vec")(partial(_upsampled, _mode, _name.endswith("_aa")))


@translates("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _(
    input: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    mode: Any = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    padding: Any = ("zeros", "border", "reflection")[padding_mode]
    return ops.grid_sample(input, grid, mode, padding, align_corners)


@translates("_safe_softmax")
def _(input: Array, dim: int) -> Array:
    """0 in a row that is wholly masked."""
    is_masked = ops.all(ops.eq(input, -jnp.inf), dim, keepdim=True)
    return ops.where(is_masked, 0, ops.softmax(ops.where(is_masked, 0, input), dim))


@translates("einsum")
def _(equation: str, tensors: Sequence[Array]) -> Array:
    return ops.einsum(equation, *tensors)


@translates("tensordot")
def _(input: Array, other: Array, dims_self: Sizes, dims_other: Sizes) -> Array:
    return ops.tensordot(input, other, (dims_self, dims_other))


@translates("_weight_norm")
def _(v: Array, g: Array, dim: int) -> Array:
    others = [each for each in range(v.ndim) if each != dim]
    norm = ops.vector_norm(v, 2, others, keepdim=True) if others else ops.abs(v)
    return ops.mul(v, ops.div(g, norm))


@translates("_grouped_mm", "transformers::grouped_mm_fallback")
def _(input: Array, weight: Array, offs: Array) -> Array:
    """A mixture of experts' product: the rows up to each offset meet that expert's matrix."""
    if (input.ndim, weight.ndim) != (2, 3):
        raise ValueError("grouped_mm: only a matrix of rows by a stack of matrices is supported")
    sizes = jnp.diff(offs, prepend=0)
    precision = default_matmul_precision() or "highest"
    return lax.ragged_dot(input, weight, sizes, precision, widened(input.dtype))


def _fractional_max_pool(
    pool: Callable[..., Any],
    input: Array,
    kernel_size: Sizes,
    output_size: Sizes,
    random_samples: Array,
) -> Any:
    examples = len(input) if input.ndim == len(output_size) + 2 else 1
    drawn = random_samples[:examples]
    return pool(input, kernel_size, output_size, return_indices=True, _random_samples=drawn)


translates("fractional_max_pool2d")(partial(_fractional_max_pool, ops.fractional_max_pool2d))
translates("fractional_max_pool3d")(partial(_fractional_max_pool, ops.fractional_max_pool3d))
