"""JAX's derivatives, for functions that may return a Tensor where JAX wants an array.

For a real loss of `z = x + iy`, JAX's gradient is `∂/∂x − i·∂/∂y` and PyTorch's is its conjugate,
which points uphill. Ops follow JAX, and the functions here conjugate at the boundary.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp

from fvjp._core import Box


def _is_box(node: Any) -> bool:
    return isinstance(node, Box)


def unboxed(tree: Any) -> Any:
    """`tree`, with each Tensor's array in its place."""
    return jax.tree.map(lambda x: x.data if _is_box(x) else x, tree, is_leaf=_is_box)


def conjugated(tree: Any) -> Any:
    """Gradients or cotangents, from JAX's convention to PyTorch's or back."""
    return jax.tree.map(lambda x: jnp.conj(x) if jnp.iscomplexobj(x) else x, tree)


def boxed_as(structure: Any, tree: Any, name: str) -> Any:
    """`tree`, with Tensors just where `structure` has them."""
    given = unboxed(tree)
    expected: Any = jax.tree.structure(unboxed(structure.unflatten([0] * structure.num_leaves)))
    if expected != jax.tree.structure(given):
        raise TypeError(f"{name} must be shaped as {expected}, not {jax.tree.structure(given)}")
    return structure.unflatten(jax.tree.leaves(given))


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    allow_int: bool = False,
) -> Callable[..., tuple[Any, Any]]:
    """`jax.value_and_grad`. `fun` may return a Tensor, and the value is then one too.

    A complex argument gets PyTorch's gradient, the conjugate of JAX's.
    """

    @wraps(fun)
    def scalar(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        output = fun(*args, **kwargs)
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (value, aux)")
        value = unboxed(output[0] if has_aux else output)
        if any(map(jnp.iscomplexobj, jax.tree.leaves(value))):
            raise TypeError(
                "a gradient needs a real value, but the function returned a complex one: "
                "return its `.real` or `.abs()`, or use `fvjp.vjp`"
            )
        return value, output

    differentiated = jax.value_and_grad(scalar, argnums, has_aux=True, allow_int=allow_int)

    @wraps(fun)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        (_, output), grads = differentiated(*args, **kwargs)
        return output, conjugated(grads)

    return both


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """`jax.grad`. `fun` may return a Tensor, and a Tensor's gradient is a Tensor.

    A complex argument gets PyTorch's gradient, the conjugate of JAX's.
    """
    both = value_and_grad(fun, argnums, has_aux, allow_int=allow_int)

    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        output, grads = both(*args, **kwargs)
        return (grads, output[1]) if has_aux else grads

    return gradient


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`jax.vjp`. The pullback takes a Tensor or an array for each result, whichever that is.

    Complex cotangents and gradients are PyTorch's, the conjugates of JAX's.
    """
    output, pullback, *aux = jax.vjp(fun, *primals, has_aux=has_aux)  # type: ignore[call-overload]
    structure = jax.tree.structure(output)

    def pull(pullback: Callable[[Any], Any], cotangent: Any) -> Any:
        return conjugated(pullback(conjugated(boxed_as(structure, cotangent, "the cotangent"))))

    # Like JAX's own, this pullback is a pytree, so it can be returned from `jit`.
    return output, jax.tree_util.Partial(pull, pullback), *aux


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`jax.jvp`. A tangent may be a Tensor or an array, whichever its primal is.

    Tangents are directions, so for complex numbers JAX's and PyTorch's are the same.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp: primals and tangents must be tuples, with an item for each argument")
    tangents = boxed_as(jax.tree.structure(tuple(primals)), tuple(tangents), "the tangents")
    return jax.jvp(fun, tuple(primals), tangents, has_aux=has_aux)
