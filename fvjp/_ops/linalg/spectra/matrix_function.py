"""A function of a Hermitian matrix, whose derivatives need no derivative of the eigenvectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import Box, complex_dtype, is_complex, poison, rule, staged
from fvjp._core.registry import Declaration, register
from fvjp._core.watching import watcher
from fvjp._jax import closure_converted
from fvjp._ops.linalg.matrices import (
    adjoint,
    diagonal_of,
    hermitian_part,
    matrix,
    narrowed,
    symmetric_pullback,
)
from fvjp._ops.linalg.spectra.divided_differences import divided_differences
from fvjp._ops.linalg.spectra.eigen import Eig, hermitian_eig

Arrays = Sequence[Array]
Function = Callable[[Array, Any, Arrays], Array]
"""Of the eigenvalues, the floats that the user's function closes over, and its other arrays."""

_NAME = "linalg.matrix_function"


class _Frame(NamedTuple):
    """All that no derivative goes through."""

    values: Array
    vectors: Array
    constants: Arrays


def _slope(f: Callable[[Array], Array], x: Array, weights: Array) -> Array:
    """`weights·f′(x)`, in reverse mode, which every function with a gradient has."""
    y, pullback = jax.vjp(f, x)
    weights = weights.astype(y.dtype)
    real = pullback(weights)[0]
    return lax.complex(real, pullback(-1j * weights)[0]) if is_complex(y.dtype) else real


def _derivatives(f: Callable[[Array], Array], x: Array, count: int) -> list[Array]:
    """`f(x)` and its first `count` derivatives, which are NaN if `f` mixes the entries of `x`."""
    functions = [f]
    for _ in range(count):
        functions.append(partial(_slope, functions[-1], weights=jnp.ones_like(x)))
    value, slope, *higher = (function(x) for function in functions)
    # The backward of an elementwise function scales with each weight, but for cancellation and
    # underflow.
    weights = jnp.ones_like(x) / (1 << jnp.arange(x.shape[-1]) % 8)
    noise = (jnp.abs(slope) + jnp.abs(x * higher[0])) / 1024 + jnp.finfo(x.dtype).tiny ** 0.5
    mixes = jnp.abs(_slope(f, x, weights) - weights * slope) > noise
    return [poison(y, mixes) for y in (value, slope, *higher)]


def _along(path: Arrays, table: Array) -> Array:
    """`Σ f[λᵢ, λⱼ, …, λₗ]·Eᵢⱼ·…·Eₖₗ` over the inner indices, for the matrices `E` of `path`."""
    order = len(path)
    for i, step in enumerate(path):
        others = [index - order - 1 for index in range(order + 1) if index not in (i, i + 1)]
        table *= jnp.expand_dims(step, others)
    return table.sum(range(-order, -1))


@rule(promote=False)
def _frechet(a: Array, frame: _Frame, captured: Any, directions: Arrays, *, f: Function) -> Array:
    """The derivative of `f(A)` along all `directions`, by Daleckii and Krein's formula.

    Its value comes from `frame`, the decomposition of `a`. Only its gradient goes to `a`.
    """
    (values, vectors, constants), order = frame, len(directions)
    if not order:
        return (vectors * f(values, captured, constants)[..., None, :]) @ adjoint(vectors)
    derivatives = _derivatives(lambda x: f(x, captured, constants), values, order + 1)
    table = divided_differences(values, derivatives, order)
    turned = [adjoint(vectors) @ direction @ vectors for direction in directions]
    return vectors @ sum(_along(path, table) for path in permutations(turned)) @ adjoint(vectors)


@_frechet.backward
def _frechet_backward(
    g: Array, y: Array, a: Array, frame: _Frame, captured: Any, directions: Arrays, *, f: Function
) -> tuple[Array, None, Any, Arrays]:
    derivative = partial(_frechet, a, frame, captured, f=f)
    g_a, g_directions = symmetric_pullback(derivative, g, directions)
    has_captured = bool(jax.tree.leaves(captured))
    g_captured = _for_captured(a, frame, captured, directions, g, f=f) if has_captured else None
    return g_a, None, g_captured, g_directions


@rule(promote=False)
def _for_captured(
    a: Array, frame: _Frame, captured: Any, directions: Arrays, g: Array, *, f: Function
) -> Any:
    """The gradient of `_frechet` for the floats that the function closes over."""
    varied = partial(_frechet.forward, a, frame, directions=directions, f=f)
    return jax.vjp(varied, captured)[1](g)[0]


@dataclass(frozen=True)
class _Varied:
    """The derivative of `f` along a change in what it closes over. It closes over both."""

    f: Function

    def __call__(self, x: Array, captured: tuple[Any, Any], constants: Arrays) -> Array:
        return jax.jvp(lambda floats: self.f(x, floats, constants), captured[:1], captured[1:])[1]


@_for_captured.backward
def _(change: Any, y: Any, a: Array, frame: _Frame, *others: Any, f: Function) -> tuple[Any, ...]:
    # `_frechet` is linear in the function, so its derivative is `_frechet` of another function.
    def paired(a: Array, captured: Any, directions: Arrays, g: Array) -> Array:
        return (g * _frechet(a, frame, (captured, change), directions, f=_Varied(f))).sum().real

    g_a, *g_others = jax.grad(paired, (0, 1, 2, 3))(a, *others)
    return g_a, None, *g_others


@rule(has_aux=True, promote=False)
def _applied(a: Array, captured: Arrays, constants: Arrays, *, f: Function) -> tuple[Array, Eig]:
    found = hermitian_eig(a)
    y = _frechet.forward(a, _Frame(*found, constants), captured, (), f=f)
    return y, lax.stop_gradient(found)


@_applied.backward
def _(
    g: Array, y: tuple[Array, Eig], a: Array, captured: Arrays, constants: Arrays, *, f: Function
) -> tuple[Array, Any, None]:
    g_a, _, g_captured, _ = _frechet_backward(
        g, y[0], a, _Frame(*y[1], constants), captured, (), f=f
    )
    return g_a, g_captured, None


@staged
def _stand_in_for_values(A: Array) -> Array:
    return diagonal_of(matrix(A, square=True)).real


@staged
def _matrix_function(A: Array, captured: Arrays, constants: Arrays, f: Any) -> Array:
    return narrowed(_applied(hermitian_part(matrix(A)), captured, constants, f=f), A)


def _run(A: Array, f: Callable[[Any], Any]) -> Array:
    """`f` is traced here, outside the compiled op, so that it may close over traced arrays."""
    if not callable(f):
        raise TypeError(f"f must be a function of the eigenvalues, not a {type(f).__name__}")
    values: Any = _stand_in_for_values(A)
    box = type(values) if isinstance(values, Box) else lambda x: x

    def of_array(x: Array) -> Array:
        y = f(box(x))
        y = y.data if isinstance(y, Box) else y
        if not isinstance(y, Array) or y.shape != x.shape:
            found = f"the shape {y.shape}" if isinstance(y, Array) else f"a {type(y).__name__}"
            raise ValueError(f"f must keep the eigenvalues' shape, {x.shape}, but it gave {found}")
        return y.astype(complex_dtype(x.dtype) if is_complex(y.dtype) else x.dtype)

    with watcher.paused():
        function, captured, constants = closure_converted(of_array, jax.tree.leaves(values)[0])
    return _matrix_function(A, captured, constants, function)


def matrix_function(A: Array, f: Callable[[Any], Any]) -> Array:
    """`V·f(Λ)·Vᴴ` for the eigenvalues and vectors of the Hermitian part of `A`. Not PyTorch's.

    `f` is elementwise, such as `fvjp.rsqrt`. It gets a Tensor if `A` is one, may be complex, and
    may close over arrays, which get their gradients.

    Backward: `V·(F ∘ Vᴴ·g·V)·Vᴴ` with `Fᵢⱼ = (f(λᵢ) − f(λⱼ))/(λᵢ − λⱼ)`, from `f′` where the
    eigenvalues are close. It is exact at and near repeated ones, at every order. It is NaN if `f`
    mixes the eigenvalues.
    """
    return watcher.call(_NAME, lambda args, _: _run(args[0], f), (A,), {})


_REMEDY = "f must be elementwise, with a finite slope at every eigenvalue"
register(Declaration(matrix_function, (_NAME,), "none", (), False, True, _REMEDY))
