"""`unfold` and `fold`: an image as its sliding patches, and back."""

import math

from jax import Array

from fvjp._core import (
    op,
    require_inexact,
)
from fvjp._ops.spatial.stencils import Stencil, resample
from fvjp._ops.spatial.windows import (
    Sizes,
    Slide,
    as_batch,
    at_least,
    batched_like,
    fit_window,
    require_entries,
)


def _cut(slide: Slide) -> Stencil:
    """From a dim to `[tap, window]`, flattened."""
    return Stencil.of(slide.size, slide.entries().T.reshape(-1, 1), 1)


def _check(x: Array) -> None:
    require_entries(x.shape[1:])
    if x.dtype != bool:
        require_inexact(input=x)


@op(method="none", complex=True)
def unfold(
    input: Array, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Array:
    """The patches of `[batch, channels, height, width]`, as `[batch, channels·taps, patches]`.

    This is `nn.functional.unfold`. The batch may be left out.

    Backward: `fold(g)`.
    """
    x = as_batch(input, 2)
    _check(x)
    rows, columns = fit_window(x.shape[2:], kernel_size, stride, padding, dilation)
    y = resample(x, stencils=[_cut(rows), _cut(columns)])
    y = y.reshape(*x.shape[:2], rows.kernel, rows.count, columns.kernel, columns.count)
    y = y.swapaxes(3, 4)
    return batched_like(
        y.reshape(x.shape[0], math.prod(y.shape[1:4]), math.prod(y.shape[4:])), input, 2
    )


@op(complex=True)
def fold(
    input: Array,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Array:
    """Add the patches `[batch, channels·taps, patches]` into images of `output_size`.

    This is the transpose of `unfold`, not its inverse: overlaps add up. The batch may be left out.

    Backward: `unfold(g)`.
    """
    x = as_batch(input, 1)
    _check(x)
    sizes = at_least(0, output_size, 2, "output_size")
    rows, columns = fit_window(sizes, kernel_size, stride, padding, dilation)
    channels, rest = divmod(x.shape[1], rows.kernel * columns.kernel)
    if rest or x.shape[2] != rows.count * columns.count:
        raise ValueError(
            f"input must hold {rows.count}·{columns.count} patches of "
            f"channels·{rows.kernel}·{columns.kernel} entries, but has shape {input.shape}"
        )
    x = x.reshape(x.shape[0], channels, rows.kernel, columns.kernel, rows.count, columns.count)
    cuts = _cut(rows), _cut(columns)
    x = x.swapaxes(3, 4).reshape(x.shape[0], channels, *(cut.count for cut in cuts))
    return batched_like(resample(x, stencils=[cut.transposed() for cut in cuts]), input, 1)
