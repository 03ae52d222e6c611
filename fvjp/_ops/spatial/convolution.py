"""Convolutions and transposed convolutions in one, two and three dims."""

from dataclasses import replace
from typing import Literal

from jax import Array

from fvjp._core import (
    Shape,
    op,
    require_same_dtype,
    rule,
)
from fvjp._ops.spatial.convolution_products import (
    correlate,
    correlate_transposed,
    filter_gradient,
    sum_of_channels,
)
from fvjp._ops.spatial.windows import (
    Sizes,
    Slide,
    Window,
    as_batch,
    at_least,
    batched_like,
    fit_window,
)

Padding = Sizes | Literal["valid", "same"]


def _biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(len(bias), *[1] * (y.ndim - 2))


@rule(widen=False, batch=(0,))
def _conv(x: Array, w: Array, bias: Array | None, *, window: Window, groups: int) -> Array:
    return _biased(correlate(x, w, window=window, groups=groups), bias)


@_conv.backward
def _(
    g: Array, y: Array, x: Array, w: Array, bias: Array | None, *, window: Window, groups: int
) -> tuple[Array, ...]:
    return (
        correlate_transposed(g, w, window=window, groups=groups, is_gradient=True),
        filter_gradient(x, g, window=window, groups=groups),
        sum_of_channels(g),
    )


@rule(widen=False, batch=(0,))
def _conv_transpose(
    x: Array, w: Array, bias: Array | None, *, window: Window, groups: int
) -> Array:
    y = correlate_transposed(x, w, window=window, groups=groups, is_gradient=False)
    return _biased(y, bias)


@_conv_transpose.backward
def _(
    g: Array, y: Array, x: Array, w: Array, bias: Array | None, *, window: Window, groups: int
) -> tuple[Array, ...]:
    return (
        correlate(g, w, window=window, groups=groups),
        filter_gradient(g, x, window=window, groups=groups),
        sum_of_channels(g),
    )


def _checked_batch(
    rank: int, input: Array, weight: Array, bias: Array | None, groups: int, transposed: bool
) -> Array:
    """`input` as a batch, once the operands are known to belong together."""
    x = as_batch(input, rank)
    require_same_dtype(input=input, weight=weight, bias=bias)
    if x.dtype == bool:
        raise TypeError("input must hold numbers, not bool")
    if weight.ndim != rank + 2 or 0 in (len(weight), *weight.shape[2:]):
        raise ValueError(
            f"weight must have {rank + 2} dims and at least one filter of at least one entry, "
            f"but has shape {weight.shape}"
        )
    if groups < 1 or len(weight) % groups:
        raise ValueError(
            f"groups must be positive and divide the first dim of weight, "
            f"but is {groups} for weight of shape {weight.shape}"
        )
    ins, outs = (weight.shape[1] * groups, len(weight))[:: -1 if transposed else 1]
    if x.shape[1] != ins:
        raise ValueError(
            f"weight of shape {weight.shape} with groups={groups} needs {ins} input channels, "
            f"but input of shape {input.shape} has {x.shape[1]}"
        )
    if bias is not None and bias.shape != (outs,):
        raise ValueError(
            f"bias must have shape {(outs,)}, one entry for each output channel, not {bias.shape}"
        )
    if 0 in x.shape[2:] and 0 not in x.shape[:2]:
        raise ValueError(f"only the batch may be empty, but input has shape {input.shape}")
    return x


def _same_window(sizes: Shape, kernels: Shape, stride: Sizes, dilation: Sizes) -> Window:
    if set(at_least(1, stride, len(sizes), "stride")) != {1}:
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    dilations = at_least(1, dilation, len(sizes), "dilation")
    return tuple(
        Slide(size, size, kernel, 1, gap, before=gap * (kernel - 1) // 2)
        for size, kernel, gap in zip(sizes, kernels, dilations)
    )


def _convolve(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
) -> Array:
    x = _checked_batch(rank, input, weight, bias, groups, transposed=False)
    sizes, kernels = x.shape[2:], weight.shape[2:]
    if padding == "same":
        window = _same_window(sizes, kernels, stride, dilation)
    else:
        window = fit_window(sizes, kernels, stride, 0 if padding == "valid" else padding, dilation)
    return batched_like(_conv(x, weight, bias, window=window, groups=groups), input, rank)


def _convolve_transposed(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Array:
    x = _checked_batch(rank, input, weight, bias, groups, transposed=True)
    window = []
    for count, kernel, step, gap, pad, extra in zip(
        x.shape[2:],
        weight.shape[2:],
        at_least(1, stride, rank, "stride"),
        at_least(1, dilation, rank, "dilation"),
        at_least(0, padding, rank, "padding"),
        at_least(0, output_padding, rank, "output_padding"),
    ):
        if extra >= max(step, gap):
            raise ValueError(
                f"output_padding {output_padding} must be smaller than stride {stride} "
                f"or dilation {dilation}"
            )
        slide = Slide(0, count, kernel, step, gap, pad)
        window.append(replace(slide, size=slide.after - pad + extra))
    sizes = tuple(slide.size for slide in window)
    if min(sizes) < 1:
        raise ValueError(
            f"padding {padding} leaves an output of size {sizes} from input of shape "
            f"{input.shape} and weight of shape {weight.shape}"
        )
    y = _conv_transpose(x, weight, bias, window=tuple(window), groups=groups)
    return batched_like(y, input, rank)


@op(overflow="estimated", complex=True)
def conv1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of `input`, `[batch, in, length]`, with `weight`.

    `weight` is `[out, in / groups, *kernel]`. The batch may be left out. `padding` may be `"valid"`
    or, with a stride of 1, `"same"`, which puts an odd entry at the end.

    Backward: `conv_transpose1d(g, weight)` for `input`; each window of `input` times its entry
    of `g`, summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@op(overflow="estimated", complex=True)
def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of `input`, `[batch, in, height, width]`, with `weight`.

    `weight` is `[out, in / groups, *kernel]`. The batch may be left out. `padding` may be `"valid"`
    or, with a stride of 1, `"same"`, which puts an odd entry at the end.

    Backward: `conv_transpose2d(g, weight)` for `input`; each window of `input` times its entry
    of `g`, summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@op(overflow="estimated", complex=True)
def conv3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of `input`, `[batch, in, depth, height, width]`, with `weight`.

    `weight` is `[out, in / groups, *kernel]`. The batch may be left out. `padding` may be `"valid"`
    or, with a stride of 1, `"same"`, which puts an odd entry at the end.

    Backward: `conv_transpose3d(g, weight)` for `input`; each window of `input` times its entry
    of `g`, summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


@op(overflow="estimated", complex=True)
def conv_transpose1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv1d`, with `weight` as `[in, out / groups, *kernel]`.

    `padding` crops both ends of the result, and `output_padding` uncovers more of its far end.

    Backward: `conv1d(g, weight)` for `input`; each window of `g` times its entry of `input`,
    summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve_transposed(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@op(overflow="estimated", complex=True)
def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv2d`, with `weight` as `[in, out / groups, *kernel]`.

    `padding` crops both ends of the result, and `output_padding` uncovers more of its far end.

    Backward: `conv2d(g, weight)` for `input`; each window of `g` times its entry of `input`,
    summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve_transposed(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@op(overflow="estimated", complex=True)
def conv_transpose3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv3d`, with `weight` as `[in, out / groups, *kernel]`.

    `padding` crops both ends of the result, and `output_padding` uncovers more of its far end.

    Backward: `conv3d(g, weight)` for `input`; each window of `g` times its entry of `input`,
    summed, for `weight`; `g` summed for `bias`.
    """
    return _convolve_transposed(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )
