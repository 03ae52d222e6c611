"""What the Fourier transforms do beyond PyTorch's samples."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp

X = np.cos(np.arange(64, dtype="float32") ** 1.5)
HANN = np.hanning(17)[:-1].astype("float32")


def saved_bytes(function, *args):
    _, pullback = jax.eval_shape(lambda *xs: jax.vjp(function, *xs), *args)
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(pullback))


@pytest.mark.parametrize("name", ["fft", "ifft2", "rfft2", "irfft", "hfftn", "ihfft"])
def test_a_transform_saves_nothing(name):
    assert saved_bytes(getattr(fvjp.fft, name), X.reshape(8, 8)) == 0


def test_stft_saves_the_window_and_for_its_gradient_the_signal_but_no_frames():
    def spectrum(x, window=HANN):
        return fvjp.stft(x, 16, 1, window=window, center=False, return_complex=True)

    assert saved_bytes(spectrum, X) == HANN.nbytes
    assert saved_bytes(spectrum, X, HANN) == HANN.nbytes + X.nbytes


def test_istft_undoes_stft():
    spectrum = fvjp.tensor(X).stft(16, window=HANN, return_complex=True)
    assert_allclose(spectrum.istft(16, window=HANN, length=64), X, atol=1e-6)


def test_a_sample_that_no_window_covers_is_an_error_or_under_jit_nan():
    def signal(spectrum):
        return fvjp.istft(spectrum, 16, 8, window=HANN, center=False)

    spectrum = np.ones((9, 3), "complex64")
    with pytest.raises(ValueError, match=r"^istft: the windows are 0 at sample 0"):
        signal(spectrum)
    assert np.isnan(jax.jit(signal)(spectrum)).tolist() == [True] + [False] * 31


def test_silent_frames_leave_a_spectrograms_gradient_finite():
    def loudness(x):
        return fvjp.abs(fvjp.stft(x, 4, 4, center=False, return_complex=True)).sum()

    # A lone pulse of height h has |h| at each of the three frequencies.
    pulse = np.float32([0, 0, 0, 0, -2, 0, 0, 0])
    assert fvjp.grad(loudness)(pulse)[:5].tolist() == [0, 0, 0, 0, -3]


def test_half_precision_is_transformed_in_float32():
    x = X.astype("float16")
    assert_allclose(fvjp.fft.rfft(x), np.fft.rfft(x.astype("float32")), atol=1e-5, strict=True)


def test_an_empty_batch_and_a_symbolic_one_work():
    assert fvjp.fft.rfft(np.ones((0, 4), "float32")).shape == (0, 3)

    def step(x):
        return fvjp.grad(lambda x: fvjp.istft(fvjp.stft(x, 8, return_complex=True), 8).sum())(x)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 16"), "float32")
    exported = jax.export.export(jax.jit(step))(shape)
    assert_allclose(exported.call(X.reshape(4, 16)), np.ones((4, 16)), 1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.fft.rfft(X * 1j), TypeError, "^fft.rfft: input must be real"),
        (lambda: fvjp.fft.fft(X, 0), ValueError, "at least 1 point along dim 0, not 0"),
        (lambda: fvjp.fft.fft(X, -1), ValueError, "at least 1 point along dim 0, not -1"),
        (lambda: fvjp.fft.irfft(X[:1]), ValueError, "at least 1 point"),
        (lambda: fvjp.fft.fft(X, 2**40), ValueError, "past fvjp's limit"),
        (lambda: fvjp.fft.fft(X, norm="unit"), ValueError, "'backward' or 'ortho' or 'forward'"),
        (lambda: fvjp.fft.fft2(X), IndexError, "dim -2 is out of range"),
        (lambda: fvjp.fft.fftn(X, (2, 2)), ValueError, "more sizes than input"),
        (lambda: fvjp.fft.fftn(X, (2, 2), 0), ValueError, "one size for each"),
        (lambda: fvjp.fft.rfftn(X, dim=()), ValueError, "at least one dim"),
        (lambda: fvjp.fft.fftfreq(4, dtype=fvjp.int32), TypeError, "dtype must be floating"),
        (lambda: fvjp.stft(X, 16), ValueError, "needs return_complex"),
        (lambda: fvjp.stft(X * 1j, 16, onesided=True), ValueError, "onesided needs a real"),
        (lambda: fvjp.stft(X * 1j, 8, window=HANN), ValueError, r"shape \(8,\), not \(16,\)"),
        (lambda: fvjp.stft(X * 1j, 99, center=False), ValueError, "longer than the signal"),
        (lambda: fvjp.istft(X.reshape(8, 8), 8), TypeError, "input must be complex"),
        (lambda: fvjp.istft(X.reshape(8, 8) * 1j, 6), ValueError, "must have 4 frequencies"),
        (lambda: fvjp.istft(X.reshape(8, 8) * 1j, 8, 9), ValueError, "leaves gaps"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(call, error, message):
    with pytest.raises(error, match=message):
        call()
