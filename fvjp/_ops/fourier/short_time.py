"""The short-time Fourier transform and its inverse."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import (
    MOST_STEPS,
    DType,
    is_complex,
    op,
    real_dtype,
    require_at_most,
    require_inexact,
    staged,
    wide,
)
from fvjp._jax import is_traced
from fvjp._ops.complex.parts import view_as_real
from fvjp._ops.elementwise.arithmetic import div
from fvjp._ops.elementwise.operands import as_float
from fvjp._ops.fourier.frames import overlap_add, windowed_frames
from fvjp._ops.fourier.transforms import fft, ifft, irfft, rfft
from fvjp._ops.shapes.padding import pad
from fvjp._ops.shapes.permuting import mT
from fvjp._ops.shapes.reshaping import expanded, reshaped

_LEAST_COVER = 1e-11
"""PyTorch's bound on the sum of the squared windows over a sample, below which it is lost."""


def _hop_and_width(n_fft: int, hop_length: int | None, win_length: int | None) -> tuple[int, int]:
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if n_fft < 1 or hop < 1:
        raise ValueError(f"n_fft and hop_length must be positive, not {n_fft} and {hop}")
    if not 0 < width <= n_fft:
        raise ValueError(f"win_length must be from 1 to n_fft, {n_fft}, not {width}")
    require_at_most(MOST_STEPS, "n_fft or hop_length", n_fft, hop)
    return hop, width


def _margins(n_fft: int, width: int) -> tuple[int, int]:
    """The zeros on each side of a window that is shorter than its frame."""
    return (n_fft - width) // 2, (n_fft - width + 1) // 2


def _whole_window(window: Array | None, width: int, n_fft: int, dtype: DType) -> Array:
    if window is None:
        window = jnp.ones(width, real_dtype(dtype))
    if window.shape != (width,):
        raise ValueError(f"window must have win_length's shape {(width,)}, not {window.shape}")
    return pad(wide(as_float(window)), _margins(n_fft, width))


@op(complex=True)
def stft(
    input: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Array:
    """The `fft` of each frame of `[batch, length]` times `window`, as `[batch, frequency, frame]`.

    Frames have `n_fft` points and start `hop_length` apart. With `center` the signal is padded so
    that each is centred on its time. The batch may be left out. Real input needs `return_complex`.

    Backward: that of `rfft` or `fft`, times `window`, added where each frame came from. Only the
    window is saved, and the signal if the window has a gradient.
    """
    require_inexact(input=input)
    if input.ndim not in (1, 2):
        raise ValueError(f"input must be a signal or a batch of them, not of shape {input.shape}")
    hop, width = _hop_and_width(n_fft, hop_length, win_length)
    x = wide(input)
    window = _whole_window(window, width, n_fft, x.dtype)
    is_real = not (is_complex(x.dtype) or is_complex(window.dtype))
    if is_real and return_complex is None:
        raise ValueError("real input needs return_complex: True, or False for pairs of reals")
    if onesided and not is_real:
        raise ValueError("onesided needs a real input and a real window")
    if center and align_to_window is not None:
        raise ValueError("align_to_window is for center=False only")
    if center:
        padded = pad(reshaped(x, (1, *x.shape)), (n_fft // 2, n_fft // 2), pad_mode)
        x = reshaped(padded, padded.shape[1:])
    if n_fft > x.shape[-1]:
        raise ValueError(f"n_fft {n_fft} is longer than the signal, of {x.shape[-1]} points")
    if align_to_window:
        x = pad(x, _margins(n_fft, width))
    transform = rfft if is_real and onesided in (None, True) else fft
    y = mT(transform(windowed_frames(x, window, hop=hop), norm="ortho" if normalized else None))
    return y if return_complex in (None, True) else view_as_real(y)


@op(jit=False, complex=True)
def istft(
    input: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The signal whose `stft` is nearest to `input`, trimmed or padded with zeros to `length`.

    The windows must cover every sample. Under `jit`, one that they miss is NaN.

    Backward: `g`, divided by the sum of the squared windows and cut into frames, times `window`,
    and then that of `irfft` or `ifft`.
    """
    hop, width = _hop_and_width(n_fft, hop_length, win_length)
    if not np.iscomplexobj(input):
        raise TypeError("input must be complex, as from stft with return_complex=True")
    if np.ndim(input) not in (2, 3) or 0 in input.shape:
        raise ValueError(
            f"input must have shape (batch, frequency, frame), with or without the batch, and "
            f"not be empty, but it has shape {np.shape(input)}"
        )
    frequencies = input.shape[-2]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        raise ValueError(
            f"input must have {wanted} frequencies for n_fft={n_fft} and onesided={onesided}, "
            f"but it has shape {input.shape}"
        )
    if hop > width:
        raise ValueError(f"hop_length {hop} leaves gaps between windows of length {width}")
    if return_complex and onesided:
        raise ValueError("return_complex needs the whole spectrum, but input is onesided")
    if np.iscomplexobj(window) and not return_complex:  # type: ignore[arg-type]
        raise TypeError("a complex window needs return_complex=True")
    start = n_fft // 2 if center else 0
    length = n_fft + hop * (input.shape[-1] - 1) - 2 * start if length is None else length
    if length < 1:
        raise ValueError(f"the signal must have at least 1 point, not {length}")
    norm = "ortho" if normalized else None
    y, is_lost = _istft(input, window, n_fft, hop, width, start, length, norm, return_complex)
    if not is_traced(is_lost) and (lost := np.asarray(is_lost)).any():
        raise ValueError(f"the windows are 0 at sample {lost.argmax()}, which cannot be recovered")
    return y


@staged
def _istft(
    z: Array,
    window: Array | None,
    n_fft: int,
    hop: int,
    width: int,
    start: int,
    length: int,
    norm: Any,
    return_complex: bool,
) -> tuple[Array, Array]:
    """The signal, and which of its samples no window covers."""
    window = _whole_window(window, width, n_fft, z.dtype)
    frames = (ifft if return_complex else irfft)(mT(z), n_fft, norm=norm)
    total = overlap_add(frames, window, hop=hop)
    cover = overlap_add(expanded(window, frames.shape[-2:]), window, hop=hop)
    kept = (-start, start + length - total.shape[-1])
    total, cover = pad(total, kept), pad(cover, kept, value=1)
    is_lost = abs(cover) < _LEAST_COVER
    return div(total, jnp.where(is_lost, jnp.nan, cover)), is_lost
