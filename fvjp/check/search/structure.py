"""Structure that an example has, which a rule may rely on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fvjp.check.trace.points import Vector


@dataclass(frozen=True)
class Structure:
    name: str
    holds: Callable[[Vector, float], bool]
    """Of an array, up to this relative error."""
    impose: Callable[[Vector], Vector]
    """An array that has it, and is otherwise like the given one."""
    spoil: Callable[[Vector, Generator], Vector]
    """An array of about the same values that lacks it."""
    suits: Callable[[Vector], bool]
    """Whether an array of this shape can have it. The others take only such arrays."""


def _close(a: Vector, b: Vector | float, slack: float) -> bool:
    return bool((np.abs(a - b) <= slack * np.abs(b).max()).all())


def _adjoint(a: Vector) -> Vector:
    return a.conj().mT


def _is_matrix(a: Vector) -> bool:
    return a.ndim > 1 and min(a.shape[-2:]) > 1


def _is_square(a: Vector) -> bool:
    return _is_matrix(a) and a.shape[-1] == a.shape[-2]


def _has_rows(a: Vector) -> bool:
    return a.ndim > 0 and a.shape[-1] > 1


def _disturbed(a: Vector, rng: Generator) -> Vector:
    return a + 0.1 * np.abs(a).mean() * rng.uniform(0.2, 1, a.shape)


def _ordered(name: str, sign: int, strict: bool) -> Structure:
    def holds(a: Vector, slack: float) -> bool:
        if np.iscomplexobj(a):
            return False
        steps = sign * np.diff(a)
        return bool((steps > 0).all() if strict else (steps >= 0).all())

    def impose(a: Vector) -> Vector:
        rising = np.sort(sign * a)
        if strict:  # Far enough apart that neither rounding nor a small step reorders them.
            gap = 0.05 * (np.abs(rising).max(-1, keepdims=True) + ~a.any()) / a.shape[-1]
            steps = np.maximum(np.diff(rising, prepend=rising[..., :1] - gap), gap)
            rising = rising[..., :1] - gap + steps.cumsum(-1)
        return sign * rising

    return Structure(
        name, holds, impose, lambda a, rng: np.roll(a, a.shape[-1] // 2, -1), _has_rows
    )


def _mirrored(name: str, sign: int) -> Structure:
    def impose(a: Vector) -> Vector:
        # A copy of one triangle keeps zeros and ties, which a mean would not.
        diagonal = np.eye(a.shape[-1]) * (a + sign * a.conj()) / 2
        return np.tril(a, -1) + sign * _adjoint(np.tril(a, -1)) + diagonal

    def holds(a: Vector, slack: float) -> bool:
        return _close(a, sign * _adjoint(a), slack)

    return Structure(name, holds, impose, _disturbed, _is_square)


def _triangular(name: str, triangle: Callable[[Vector], Vector]) -> Structure:
    def holds(a: Vector, slack: float) -> bool:
        return np.array_equal(a, triangle(a))

    return Structure(name, holds, triangle, _disturbed, _is_square)


def _with_spectrum(a: Vector, change: Callable[[Vector], Vector]) -> Vector:
    spectrum, basis = np.linalg.eigh(a)
    return SYMMETRIC.impose((basis * change(spectrum)[..., None, :]) @ _adjoint(basis))


def _is_definite(a: Vector, slack: float) -> bool:
    return SYMMETRIC.holds(a, slack) and bool((np.linalg.eigvalsh(a) > 0).all())


def _definite(a: Vector) -> Vector:
    return _with_spectrum(a, lambda s: np.maximum(np.abs(s), 0.02 * np.abs(s).max(-1)[..., None]))


def _indefinite(a: Vector, rng: Generator) -> Vector:
    return _with_spectrum(a, lambda s: s * np.where(np.arange(s.shape[-1]), 1, -1))


def _is_orthonormal(a: Vector, slack: float) -> bool:
    return _close(np.square(np.abs(a)).sum((-2, -1)), min(a.shape[-2:]), 2 * slack) and _close(
        np.linalg.svdvals(a), 1.0, slack
    )


def _orthonormal(a: Vector) -> Vector:
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return left @ right


def _is_distribution(a: Vector, slack: float) -> bool:
    return np.isrealobj(a) and bool((a >= 0).all()) and _close(a.sum(-1), 1.0, slack)


SYMMETRIC = _mirrored("symmetric", 1)
ORDERS = [
    _ordered("increasing", 1, strict=True),
    _ordered("decreasing", -1, strict=True),
    _ordered("sorted", 1, strict=False),
]
OF_MATRICES = [
    SYMMETRIC,
    _mirrored("skew-symmetric", -1),
    _triangular("lower triangular", np.tril),
    _triangular("upper triangular", np.triu),
    Structure("positive definite", _is_definite, _definite, _indefinite, _is_square),
    Structure("orthonormal", _is_orthonormal, _orthonormal, _disturbed, _is_matrix),
]
OF_ROWS = [
    Structure(
        "summing to 1",
        _is_distribution,
        lambda a: np.abs(a) / np.abs(a).sum(-1, keepdims=True),
        lambda a, rng: 0.8 * a,
        _has_rows,
    ),
    Structure(
        "of unit length",
        lambda a, slack: _close(np.linalg.norm(a, axis=-1), 1.0, slack),
        lambda a: a / np.linalg.norm(a, axis=-1, keepdims=True),
        lambda a, rng: 0.8 * a,
        _has_rows,
    ),
]


def structures_of(a: Vector, eps: float) -> list[Structure]:
    """`eps` is the precision that `a` was given in."""
    if not a.size or not np.isfinite(a).all():
        return []
    is_constant = (a == a.flat[0]).all()  # Such as ones, which are not meant to be symmetric.
    orders, others = (
        [each for each in group if each.suits(a) and each.holds(a, 8 * eps)]
        for group in (([], OF_ROWS) if is_constant else (ORDERS, OF_MATRICES + OF_ROWS))
    )
    return orders[:1] + others


def imposed(a: Vector, structures: Sequence[Structure], eps: float) -> Vector | None:
    """`a` with all the structures, or None if it cannot be given them."""
    if not structures:
        return a
    if not np.isfinite(a).all() or not all(each.suits(a) for each in structures):
        return None
    for structure in structures:
        a = structure.impose(a)
    fits = np.isfinite(a).all() and all(each.holds(a, 8 * eps) for each in structures)
    return a if fits else None


def degenerate_matrices(a: Vector, rng: Generator) -> Iterator[tuple[str, Vector]]:
    """Symmetric, positive definite and of `a`'s size, with eigenvalues that tie exactly."""
    if not _is_square(a):
        return
    n = a.shape[-1]
    size = 2.0 ** np.round(np.log2(np.abs(np.diagonal(a, 0, -2, -1)).mean() or 1))
    for name, matrix in {
        "a multiple of the identity": np.eye(n),
        "repeated eigenvalues on a diagonal": np.diag(np.maximum(np.arange(n), 1) / 2),
        "repeated eigenvalues": np.eye(n) + 0.25,
        "a diagonal matrix": np.diag(rng.uniform(0.5, 1.5, n)),
    }.items():
        yield name, np.broadcast_to(size * matrix, a.shape).astype(a.dtype)
