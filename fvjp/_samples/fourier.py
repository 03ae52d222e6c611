"""Samples of the Fourier transforms."""

from fvjp._samples.sample import Input, Sample, between, complex_normal, integers, normal

_OF_REAL = "fft ifft rfft ihfft"
_OF_HERMITIAN = "irfft hfft"


def _window(size: int) -> Input:
    return between(0.75, 2, size)


TABLE = [
    *[
        sample
        for names, signal in ((_OF_REAL, normal), (_OF_HERMITIAN, complex_normal))
        for name in names.split()
        for sample in (
            Sample(f"fft.{name}", signal(2, 3), 4),
            Sample(f"fft.{name}2", signal(2, 3), norm="ortho"),
            Sample(f"fft.{name}n", signal(2, 3), (-1, 3), (1, 0), "forward"),
        )
    ],
    Sample("fft.fft", integers(9, 4)),
    Sample("fft.irfft", normal(4), 3),
    Sample("fft.ifftn", complex_normal(2, 1, 3, 2)),
    Sample("fft.rfftn", normal(2, 2, 1, 3, 2), dim=(4, 0, 3, 2, 1)),
    Sample("fft.irfftn", complex_normal(3, 2, 2, 3)),
    Sample("fft.fftshift", normal(2, 3)),
    Sample("fft.ifftshift", normal(2, 3), 1),
    Sample("fft.fftfreq", 5, 0.5),
    Sample("fft.rfftfreq", 6, d=2.0),
    Sample("stft", normal(2, 5), 4, 2, window=_window(4), return_complex=True),
    Sample("stft", normal(9), 5, 2, 2, _window(2), pad_mode="constant", return_complex=False),
    Sample(
        "stft", normal(10), 6, 2, 3, _window(3), False, return_complex=True, align_to_window=True
    ),
    Sample("stft", complex_normal(6), 3, 1, window=complex_normal(3), normalized=True),
    Sample("istft", complex_normal(3, 2), 4, 2, window=_window(4)),
    Sample("istft", complex_normal(2, 5, 3), 5, 2, 4, _window(4), normalized=True, length=4),
    Sample("istft", complex_normal(4, 3), 4, 3, center=False, length=12, return_complex=True),
]
