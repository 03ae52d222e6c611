"""The decorator that pairs a forward with its hand-written backward."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.application import Application, Pair
from fvjp._core.dims import Shape, broadcasts_to
from fvjp._core.dtypes import (
    complex_dtype,
    free_promotion,
    is_complex,
    real_dtype,
    result_type,
    widened,
)
from fvjp._core.parameters import Parameter
from fvjp._core.staging import Staged, compiled
from fvjp._core.summing import sum_to
from fvjp._core.watching import watcher
from fvjp._jax import (
    BatchDims,
    Sparse,
    default_matmul_precision,
    fill,
    full_precision_unless,
    is_differentiable,
    pick,
    vary_together,
)

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


class Rule(Generic[P]):
    """A function with a hand-written backward. `rule` makes one."""

    def __init__(
        self,
        forward: Callable[P, Any],
        has_aux: bool,
        widen: bool,
        promote: bool,
        batch: Sequence[int],
    ) -> None:
        update_wrapper(self, forward)
        self.forward, self.has_aux, self.widen, self.promote = forward, has_aux, widen, promote
        self.name = forward.__name__.lstrip("_") or "rule"
        self._backward: Callable[..., Any] | None = None
        self._inexact_where: Callable[..., Array] | None = None
        self._vmap = partial(_fold_into_batch, self, tuple(batch)) if batch else None
        signature = inspect.signature(forward)

        def apply(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return _Site(self, bound.args, bound.kwargs).apply()

        apply.__name__ = self.name
        inlined = partial(compiled, inline=True)
        self._staged = Staged(apply, signature, _parameter_of, inlined, {"complex": True})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        if self._backward is None:
            raise TypeError(f"{self.name} has no backward: add one with @{self.name}.backward")
        return watcher.call(self.name, self._staged.run, args, kwargs)

    def backward(self, function: F) -> F:
        """Register `function(g, y, *args, **static)`, which returns a gradient for each of `args`.

        `y` is what the forward returned and `g` the cotangent of its result (`None` for the
        integer parts of it). `None` stands for a zero gradient, and a lone argument's gradient
        needs no tuple around it.
        """
        self._backward = function
        self._staged.forget()  # A notebook may replace a backward that has been compiled.
        return function

    def vmap(self, function: F) -> F:
        """Register `function(mapped, *args, **static)`, which handles a whole `vmap` at once.

        `mapped` mirrors `args`, and is true where an array has the new dim, in front. The function
        returns the result with that dim in front, or `None` to have the forward and backward
        mapped as usual.
        """
        self._vmap = function  # type: ignore[assignment]
        self._staged.forget()
        return function

    def inexact_where(self, function: F) -> F:
        """Register `function(*args, **static)`, true where the backward is inexact on purpose.

        `fvjp.compare` does not judge an input for which any entry is true, and says so.
        """
        self._inexact_where = function
        self._staged.forget()
        return function


@overload
def rule(forward: Callable[P, Any], /) -> Rule[P]: ...
@overload
def rule(
    *, has_aux: bool = False, widen: bool = True, promote: bool = True, batch: Sequence[int] = ()
) -> Callable[[Callable[P, Any]], Rule[P]]: ...
def rule(
    forward: Callable[..., Any] | None = None,
    /,
    *,
    has_aux: bool = False,
    widen: bool = True,
    promote: bool = True,
    batch: Sequence[int] = (),
) -> Any:
    """Pair a pure forward with a hand-written backward, as a `jax.custom_vjp` that composes.

        @fvjp.rule
        def scale(x, w, *, power=1):
            return x * w**power

        @scale.backward
        def _(g, y, x, w, *, power):
            return g * w**power, g * x * power * w ** (power - 1)

    Positional arguments are arrays, Tensors or pytrees of them; keyword-only ones are static.
    Float arguments are promoted to one dtype, and each gradient is summed and cast back to its
    argument. Only the gradients that are asked for are computed, and only what they read is
    saved. The result has forward mode and keeps the backward's conventions at every order.

    A complex argument stays complex and a real one real, in one precision. The backward follows
    JAX's convention: `g·f′(x)` for a holomorphic `f`, with no conjugate. A real argument gets the
    real part of its gradient.

    Args:
        has_aux: the forward returns `(result, by_products)`. The backward's `y` is that pair, and
            callers get the result alone.
        widen: compute float16 and bfloat16 in float32, and round the results back.
        promote: if false, each float argument keeps its own dtype, and none is widened.
        batch: the positions of the arguments whose leading dim, like the results', counts
            independent examples. `vmap` over those alone joins that dim, so that a shared
            weight gets one gradient and not one for each example.
    """
    decorate = partial(Rule, has_aux=has_aux, widen=widen, promote=promote, batch=batch)
    return decorate if forward is None else decorate(forward)


def _parameter_of(declared: inspect.Parameter) -> Parameter:
    static = declared.kind in (declared.KEYWORD_ONLY, declared.VAR_KEYWORD)
    numbers = () if static else (float, complex)
    return Parameter(declared.name, Any, not static, lambda x: type(x) in numbers)


def _fold_into_batch(
    rule: Rule[Any], positions: tuple[int, ...], mapped: Sequence[bool], *args: Any, **static: Any
) -> Any:
    if any(is_mapped and i not in positions for i, is_mapped in enumerate(mapped)):
        return None
    lead = args[mapped.index(True)].shape[:2]
    joined = [
        merge_batch_dims(x, mapped[i], lead) if i in positions and x is not None else x
        for i, x in enumerate(args)
    ]
    return jax.tree.map(lambda y: y.reshape(lead + y.shape[1:]), rule(*joined, **static))


def merge_batch_dims(x: Array, is_mapped: bool, lead: Shape) -> Array:
    """`x` with `lead`, the sizes of a `vmap`'s dim and of its own batch, as one dim."""
    rest = x.shape[1 + is_mapped :]
    return jnp.broadcast_to(x, lead + rest).reshape(lead[0] * lead[1], *rest)


@contextmanager
def as_in_a_rule(precision: str | None) -> Iterator[None]:
    """What a formula is traced under, given the precision of products that the user has set."""
    with full_precision_unless(precision), free_promotion(), watcher.paused():
        yield


class _Site:
    """One call of a rule: translates between its author's pytrees and flat lists of arrays."""

    def __init__(self, rule: Rule[Any], args: tuple[Any, ...], static: dict[str, Any]) -> None:
        self.rule, self.static = rule, static
        leaves, self.arg_tree = jax.tree.flatten(args)
        self.traced = [isinstance(leaf, Array) for leaf in leaves]
        self.constants = fill(leaves, self.traced, [None] * sum(self.traced))
        self.operands = pick(leaves, self.traced)
        floats = [x for x in self.operands if is_differentiable(x)]
        self.dtype: Any = real_dtype(result_type(*floats)) if floats and rule.promote else None
        self.precision = default_matmul_precision()

    def apply(self) -> Any:
        # The site outlives this trace, so it must not keep the tracers.
        operands, self.operands = vary_together(self.operands), []
        forward, shapes = jax.make_jaxpr(self._forward, return_shape=True)(*operands)
        self.result_tree: Any = jax.tree.structure(shapes[0])
        self.aux_tree = jax.tree.structure(shapes[1])
        code = inspect.unwrap(self.rule._backward).__code__  # type: ignore[arg-type]
        source = f"{code.co_filename}:{code.co_firstlineno}"
        count = len(jax.tree.leaves(shapes[0]))
        is_inexact = self._is_inexact if self.rule._inexact_where else None
        pair = Pair(self.rule.name, source, forward, self._backward, count, self._fold, is_inexact)
        return jax.tree.unflatten(self.result_tree, Application(pair)(*operands))

    def _args(self, operands: Sequence[Any]) -> Any:
        return jax.tree.unflatten(self.arg_tree, fill(self.constants, self.traced, operands))

    def _widen(self, x: Array) -> Array:
        if self.dtype is None or not is_differentiable(x):
            return x
        if is_complex(x.dtype):
            return x.astype(complex_dtype(self.dtype))
        return x.astype(widened(self.dtype) if self.rule.widen else self.dtype)

    def _narrow(self, y: Array) -> Array:
        y = jnp.asarray(y)
        was_widened = self.rule.widen and self.dtype is not None and y.dtype == widened(self.dtype)
        return jax.lax.convert_element_type(y, self.dtype if was_widened else y.dtype)

    def _forward(self, *operands: Array) -> tuple[Any, Any]:
        with as_in_a_rule(self.precision):
            output = self.rule.forward(*self._args([*map(self._widen, operands)]), **self.static)
        result, aux = output if self.rule.has_aux else (output, None)
        leaves, tree = jax.tree.flatten((jax.tree.map(self._narrow, result), aux))
        return jax.tree.unflatten(tree, vary_together([*leaves, *operands])[: len(leaves)])

    def _backward(
        self, cotangents: Sequence[Array], outputs: Sequence[Array], operands: Sequence[Array]
    ) -> Sparse:
        def restore(y: Array) -> Array:
            return self._widen(y) if y.dtype == self.dtype else y

        count = self.result_tree.num_leaves
        results = [*map(restore, outputs[:count])]
        g = fill([None] * count, map(is_differentiable, results), map(restore, cotangents))
        y = jax.tree.unflatten(self.result_tree, results)
        if self.rule.has_aux:
            y = y, jax.tree.unflatten(self.aux_tree, outputs[count:])
        args = self._args([*map(self._widen, operands)])
        assert self.rule._backward is not None
        with as_in_a_rule(self.precision):
            grads = self.rule._backward(
                jax.tree.unflatten(self.result_tree, g), y, *args, **self.static
            )
        leaves = pick(self._align(grads, args), self.traced)
        return [self._project(grad, x) for grad, x in zip(leaves, operands)]

    def _is_inexact(self, *operands: Array) -> Array:
        assert self.rule._inexact_where is not None
        return self.rule._inexact_where(*self._args([*map(self._widen, operands)]), **self.static)

    def _align(self, grads: Any, args: tuple[Any, ...]) -> list[Any]:
        """One gradient or `None` for each leaf of the arguments."""
        if len(args) == 1 and (isinstance(args[0], tuple) or not isinstance(grads, tuple)):
            grads = (grads,)
        if not isinstance(grads, tuple | list) or len(grads) != len(args):
            raise TypeError(
                f"the backward of {self.rule.name} must return one gradient for each of its "
                f"{len(args)} positional arguments"
            )
        aligned: list[Any] = []
        for grad, arg in zip(grads, args):
            tree: Any = jax.tree.structure(arg)
            if grad is None or arg is None:
                aligned += [None] * tree.num_leaves
            else:
                aligned += tree.flatten_up_to(tuple(grad) if isinstance(grad, list) else grad)
        return aligned

    def _project(self, grad: Array | None, x: Array) -> Array | None:
        """The gradient in its argument's shape and dtype."""
        if grad is None or not is_differentiable(x):
            return None
        grad = jnp.asarray(grad) if is_complex(x.dtype) else jnp.asarray(grad).real
        if not broadcasts_to(x.shape, grad.shape):
            raise ValueError(
                f"the backward of {self.rule.name} returned a gradient of shape {grad.shape} for "
                f"an argument of shape {x.shape}"
            )
        return vary_together([sum_to(grad, x.shape).astype(x.dtype), x])[0]

    def _fold(self, operands: Sequence[Array], dims: BatchDims) -> Sequence[Array] | None:
        if self.rule._vmap is None:
            return None
        moved = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(operands, dims)]
        flags = fill([False] * len(self.traced), self.traced, [dim is not None for dim in dims])
        mapped = [False if arg is None else arg for arg in jax.tree.unflatten(self.arg_tree, flags)]
        with as_in_a_rule(self.precision):
            result = self.rule._vmap(mapped, *self._args(moved), **self.static)
        return None if result is None else jax.tree.leaves(result)
