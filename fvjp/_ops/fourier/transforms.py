"""The transforms of `torch.fft`, over one dim, two or any number."""

from jax import Array

from fvjp._core import op
from fvjp._ops.fourier.signals import Ints, Norm, of_complex, of_hermitian, of_real


@op(name="fft.fft", complex=True)
def fft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The discrete Fourier transform, `y[k] = Σ x[j]·e^(−2πi·jk/n)`.

    The signal is first padded with zeros or trimmed to `n` points. `norm` names the direction that
    is divided by `n`, by default `"backward"`; `"ortho"` divides both by `√n`.

    Backward: the same transform of `g`, whose matrix is symmetric. No transform saves anything.
    """
    return of_complex(input, n, dim, norm, inverse=False)


@op(name="fft.fft2", complex=True)
def fft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`fftn`, by default over the last two dims.

    Backward: that of `fft`.
    """
    return of_complex(input, s, dim, norm, inverse=False)


@op(name="fft.fftn", complex=True)
def fftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`fft` over several dims, by default all or the last `len(s)`.

    `s` holds the signal's size along each, where −1 stands for the default.

    Backward: that of `fft`.
    """
    return of_complex(input, s, dim, norm, inverse=False)


@op(name="fft.ifft", complex=True)
def ifft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The inverse of `fft`.

    Backward: the same transform of `g`.
    """
    return of_complex(input, n, dim, norm, inverse=True)


@op(name="fft.ifft2", complex=True)
def ifft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`ifftn`, by default over the last two dims.

    Backward: that of `ifft`.
    """
    return of_complex(input, s, dim, norm, inverse=True)


@op(name="fft.ifftn", complex=True)
def ifftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`ifft` over several dims, by default all or the last `len(s)`.

    Backward: that of `ifft`.
    """
    return of_complex(input, s, dim, norm, inverse=True)


@op(name="fft.rfft")
def rfft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The first `n//2 + 1` frequencies of a real signal's `fft`. The rest mirror them.

    Backward: `n·irfft(conj(g))`, with `g` halved at each frequency that has a mirror image.
    """
    return of_real(input, n, dim, norm, inverse=False)


@op(name="fft.rfft2")
def rfft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`rfftn`, by default over the last two dims.

    Backward: that of `rfft`.
    """
    return of_real(input, s, dim, norm, inverse=False)


@op(name="fft.rfftn")
def rfftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`rfft` over several dims, by default all or the last `len(s)`. The last is halved.

    Backward: that of `rfft`.
    """
    return of_real(input, s, dim, norm, inverse=False)


@op(name="fft.irfft", complex=True)
def irfft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The inverse of `rfft`: a real signal of `n` points, by default an even number.

    The imaginary parts that no real signal's spectrum has are ignored.

    Backward: `conj(rfft(g))/n`, doubled at each frequency that has a mirror image.
    """
    return of_hermitian(input, n, dim, norm, inverse=True)


@op(name="fft.irfft2", complex=True)
def irfft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`irfftn`, by default over the last two dims.

    Backward: that of `irfft`.
    """
    return of_hermitian(input, s, dim, norm, inverse=True)


@op(name="fft.irfftn", complex=True)
def irfftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`irfft` over several dims, by default all or the last `len(s)`. The last is halved.

    Backward: that of `irfft`.
    """
    return of_hermitian(input, s, dim, norm, inverse=True)


@op(name="fft.hfft", complex=True)
def hfft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The real `fft` of a Hermitian signal of `n` points, given by its first half.

    Backward: those of `conj` and `irfft`.
    """
    return of_hermitian(input, n, dim, norm, inverse=False)


@op(name="fft.hfft2", complex=True)
def hfft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`hfftn`, by default over the last two dims.

    Backward: that of `hfft`.
    """
    return of_hermitian(input, s, dim, norm, inverse=False)


@op(name="fft.hfftn", complex=True)
def hfftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`hfft` over several dims, by default all or the last `len(s)`. The last is halved.

    Backward: that of `hfft`.
    """
    return of_hermitian(input, s, dim, norm, inverse=False)


@op(name="fft.ihfft")
def ihfft(input: Array, n: int | None = None, dim: int = -1, norm: Norm = None) -> Array:
    """The inverse of `hfft`: the first `n//2 + 1` entries of a real spectrum's `ifft`.

    Backward: those of `rfft` and `conj`.
    """
    return of_real(input, n, dim, norm, inverse=True)


@op(name="fft.ihfft2")
def ihfft2(input: Array, s: Ints = None, dim: Ints = (-2, -1), norm: Norm = None) -> Array:
    """`ihfftn`, by default over the last two dims.

    Backward: that of `ihfft`.
    """
    return of_real(input, s, dim, norm, inverse=True)


@op(name="fft.ihfftn")
def ihfftn(input: Array, s: Ints = None, dim: Ints = None, norm: Norm = None) -> Array:
    """`ihfft` over several dims, by default all or the last `len(s)`. The last is halved.

    Backward: that of `ihfft`.
    """
    return of_real(input, s, dim, norm, inverse=True)
