"""Questions about traced values, and the flat lists in which JAX hands them around."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.interpreters import ad
from jax.interpreters import partial_eval as pe

T = TypeVar("T")


max_dim, min_dim = jax.core.max_dim, jax.core.min_dim
"""`max` and `min` of sizes that may be symbolic."""


def is_symbolic(size: Any) -> bool:
    """Whether a size is one that `jax.export` leaves open."""
    return jax.export.is_symbolic_dim(size)


def is_traced(x: Any) -> bool:
    """Whether `x` stands for a value that is not known yet."""
    return isinstance(x, jax.core.Tracer)


@cache
def is_concrete_type(kind: type) -> bool:
    """Whether a class's instances are JAX arrays with values. `isinstance` takes much longer."""
    return issubclass(kind, Array) and not issubclass(kind, jax.core.Tracer)


class _Unknown(jax.core.Tracer):
    def __init__(self) -> None:
        pass


def unknown_tracer() -> object:
    """A tracer of no trace, for code that only asks whether it has one."""
    return _Unknown()


eagerly = jax.core.eval_context
"""A context in which ops on known values run at once, also while a function is being traced."""


def is_on_host(x: Any) -> bool:
    """Whether `x` can be looked at without waiting for an accelerator."""
    if not isinstance(x, Array):
        return True
    return not is_traced(x) and next(iter(x.devices())).platform == "cpu"


def is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def is_differentiable(x: Any) -> bool:
    """Whether `x` holds floats or complex numbers."""
    return jnp.issubdtype(x.dtype, jnp.inexact)


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


@jax.custom_batching.custom_vmap
def everywhere(mask: Array) -> Array:
    """`mask.all()`, to choose a path by: under `vmap` it is one answer for the whole batch."""
    return mask.all()


@everywhere.def_vmap
def _(size: int, mapped: list[bool], mask: Array) -> tuple[Array, bool]:
    # `vmap` would turn a mapped `cond` into both its branches.
    return everywhere(mask), False


_is_by_default = jax.make_user_context(False)


def default_matmul_precision() -> str | None:
    """The precision of products that the user has set, if any."""
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return None if _is_by_default.value and precision == "float32" else precision


@contextmanager
def full_precision_unless(precision: str | None) -> Iterator[None]:
    """JAX's own default for products on a GPU is TF32, where PyTorch's is full float32."""
    with jax.default_matmul_precision(precision or "float32"), _is_by_default(precision is None):
        yield


def zeros_of(aval: Any) -> Array:
    return ad.instantiate_zeros(ad.Zero(aval))


def prune(jaxpr: ClosedJaxpr, wanted: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """`trimmed`, for a rule's forward or backward, which outlives the trace that it was made in."""
    if any(map(is_traced, jaxpr.consts)):
        raise TypeError("a rule closes over a traced array; pass that array as an argument")
    return trimmed(jaxpr, wanted)


def trimmed(jaxpr: ClosedJaxpr, wanted: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """The part of `jaxpr` that the wanted results need, and which inputs that part reads."""
    pruned, read = pe.dce_jaxpr(jaxpr.jaxpr, list(wanted))
    return ClosedJaxpr(pruned, jaxpr.consts), read


def pick(values: Iterable[T], chosen: Iterable[bool]) -> list[T]:
    return [value for value, is_chosen in zip(values, chosen) if is_chosen]


def fill(values: Iterable[Any], chosen: Iterable[bool], replacements: Iterable[Any]) -> list[Any]:
    """`values`, with the chosen ones replaced in order."""
    remaining = iter(replacements)
    return [next(remaining) if is_chosen else value for value, is_chosen in zip(values, chosen)]
