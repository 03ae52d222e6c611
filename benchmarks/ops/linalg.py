"""Factorizations and Fourier transforms: one large, many small, and an odd size."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.ops.calls import case, shapes, with_options, workload
from benchmarks.workload import Case, Random, Shape, Workload, label, normal

_VECTORS_TOLERANCE = 1e-3
"""Rounding turns a vector by the inverse of its gap, and its gradient divides by that again."""


def _rotations(rng: Random, shape: Shape) -> Any:
    return np.linalg.qr(normal(rng, *shape))[0]


def _matrices(rng: Random, shape: Shape, *, symmetric: bool) -> Any:
    """With singular values evenly spaced from 1 to 2, so that every gradient is well defined."""
    left = _rotations(rng, shape)
    right = left if symmetric else _rotations(rng, (*shape[:-2], shape[-1], shape[-1]))
    a = (left * np.linspace(1, 2, shape[-1], dtype=np.float32)) @ right.mT
    return (a + a.mT) / 2 if symmetric else a


def _of_matrices(
    name: str, call: Callable[..., Any], *, symmetric: bool, tolerance: float = Workload.tolerance
) -> Callable[[Random, Shape], Workload]:
    def build(rng: Random, shape: Shape) -> Workload:
        return workload(
            label(shape),
            f"linalg.{name}",
            call,
            lambda a: call(getattr(jnp.linalg, name), a),
            (_matrices(rng, shape, symmetric=symmetric),),
            tolerance=tolerance,
            compiles=False,
        )

    return build


def _eigh(op: Callable[..., Any], a: Any) -> tuple[Any, ...]:
    """The vectors are squared, since their signs are each library's own."""
    values, vectors = op(a)
    return values, vectors * vectors


def _svd(op: Callable[..., Any], a: Any) -> tuple[Any, ...]:
    u, values, vh = op(a, full_matrices=False)
    return values, u * u, vh * vh


def solve(rng: Random, shape: Shape, columns: int) -> Workload:
    return workload(
        f"{label(shape)}, {columns} right-hand",
        "linalg.solve",
        with_options(),
        jnp.linalg.solve,
        (_matrices(rng, shape, symmetric=False), normal(rng, *shape[:-1], columns)),
        compiles=False,
    )


def rfft2(rng: Random, shape: Shape) -> Workload:
    signal = normal(rng, *shape)
    return workload(
        label(shape), "fft.rfft2", with_options(), jnp.fft.rfft2, (signal,), compiles=False
    )


def stft(rng: Random, shape: Shape, points: int, hop: int) -> Workload:
    def in_jax(x: Any, window: Any) -> Any:
        padded = jnp.pad(x, [(0, 0), (points // 2, points // 2)], "reflect")
        starts = jnp.arange(0, padded.shape[-1] - points + 1, hop)
        return jnp.fft.rfft(padded[:, starts[:, None] + jnp.arange(points)] * window).mT

    return workload(
        f"{label(shape)}, {points} by {hop}",
        "stft",
        lambda op, x, window: op(x, points, hop, window=window, return_complex=True),
        in_jax,
        (normal(rng, *shape),),
        (np.hanning(points).astype(np.float32),),
        compiles=False,
    )


def _case(build: Callable[..., Workload], sizes: Any, *tiny: Any) -> Case:
    return case("scientific", build, sizes, tiny=tiny, dtypes=("float32",))


_SQUARES, _TINY = shapes((1024, 1024), (4096, 4, 4), (37, 61, 61)), (2, 3, 3)

CASES = {
    "cholesky": _case(_of_matrices("cholesky", with_options(), symmetric=True), _SQUARES, _TINY),
    # On two cores, plain JAX's gradient hangs for a batch of larger systems, such as 37×61×61.
    "solve": _case(solve, [((1024, 1024), 64), ((4096, 4, 4), 1), ((301, 301), 5)], _TINY, 2),
    "slogdet": _case(
        _of_matrices("slogdet", lambda op, a: op(a)[1], symmetric=False), _SQUARES, _TINY
    ),
    "eigh": _case(
        _of_matrices("eigh", _eigh, symmetric=True, tolerance=_VECTORS_TOLERANCE),
        shapes((512, 512), (4096, 3, 3), (37, 61, 61)),
        _TINY,
    ),
    "svd": _case(
        _of_matrices("svd", _svd, symmetric=False, tolerance=_VECTORS_TOLERANCE),
        shapes((1024, 256), (4096, 3, 3), (37, 61, 29)),
        _TINY,
    ),
    "rfft2": _case(rfft2, shapes((16, 32, 128, 128), (4096, 8, 8), (7, 3, 85, 121)), (2, 3, 4)),
    "stft": _case(
        stft,
        [((8, 480000), 400, 160), ((256, 1024), 64, 16), ((3, 22051), 511, 127)],
        (2, 16),
        4,
        2,
    ),
}
