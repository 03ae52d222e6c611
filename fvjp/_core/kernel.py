"""Kernels: formulas that a back end may replace with a faster body."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

import jax
from jax import Array

from fvjp._core.dims import Shape
from fvjp._core.dtypes import free_promotion, is_complex, wide
from fvjp._jax import (
    BatchDims,
    ChannelsLast,
    ClosedJaxpr,
    Flat,
    Target,
    Traced,
    default_matmul_precision,
    full_precision_unless,
    is_symbolic,
    jaxpr_as_fun,
    vary_together,
)

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

KERNELS: dict[str, "Kernel[Any, Any]"] = {}


@dataclass(frozen=True)
class Body:
    """A back end's way to compute a kernel. `Kernel.implement` describes the fields."""

    function: Callable[..., Any]
    when: Callable[..., bool] | None
    pays: Callable[..., bool] | None
    min_size: int
    shards: bool


class Kernel(Generic[P, R]):
    """A pure function of `(*pytrees_of_arrays, **static)`, for use in a rule.

    The body is chosen when the program is lowered, so one that does not run is never traced. A
    body is never differentiated: derivatives of the call go through the formula.
    """

    def __init__(self, formula: Callable[P, R], widen: bool) -> None:
        update_wrapper(self, formula)
        self.name, self.formula = formula.__name__, _widening(formula) if widen else formula
        self.bodies: dict[str, Body] = {}
        if KERNELS.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already a kernel named {self.name}")

    def implement(
        self,
        platform: str,
        *,
        when: Callable[..., bool] | None = None,
        pays: Callable[..., bool] | None = None,
        min_size: int = 0,
        shards: bool = False,
    ) -> Callable[[F], F]:
        """Register the one body for `platform`, which takes the formula's arguments.

        It may return `NotImplemented` to leave a call to the formula after all.

        Args:
            when: whether the body can take these arguments. It gets shapes and dtypes for arrays.
            pays: whether it is also faster on them.
            min_size: the elements that some operand or result must have for the body to pay,
                counting the dims of any `vmap`.
            shards: whether XLA can split the body over devices. A loop over the batch, or a
                native call, would gather it.
        """

        def register(function: F) -> F:
            if platform in self.bodies:
                raise ValueError(f"the kernel {self.name} already has a body for {platform}")
            self.bodies[platform] = Body(function, when, pays, min_size, shards)
            return function

        return register

    def __call__(self, *args: P.args, **static: P.kwargs) -> R:
        leaves, tree = jax.tree.flatten(args)
        leaves = vary_together(leaves)
        formula: Callable[..., Any] = self.formula
        jaxpr, shapes = jax.make_jaxpr(
            lambda *xs: formula(*jax.tree.unflatten(tree, xs), **static), return_shape=True
        )(*leaves)
        site = _Site(self, jax.tree.unflatten(tree, jaxpr.in_avals), static, jaxpr, _trial.value)
        return jax.tree.unflatten(jax.tree.structure(shapes), KernelCall(site, jaxpr)(*leaves))


@overload
def kernel(formula: Callable[P, R], /) -> Kernel[P, R]: ...
@overload
def kernel(*, widen: bool) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def kernel(formula: Callable[..., Any] | None = None, /, *, widen: bool = False) -> Any:
    """Mark a formula that a back end may replace. It must be right on every device by itself.

    With `widen` the formula gets half precision as float32, and its first result is rounded to
    the dtype of its first operand. A body gets the operands as they are, and does both itself.
    """
    return partial(Kernel, widen=widen) if formula is None else Kernel(formula, widen)


def _widening(formula: Callable[..., Any]) -> Callable[..., Any]:
    def in_float32(*args: Any, **static: Any) -> Any:
        (first, *others), tree = jax.tree.flatten(formula(*jax.tree.map(wide, args), **static))
        return jax.tree.unflatten(tree, [first.astype(args[0].dtype), *others])

    return in_float32


@dataclass(frozen=True, eq=False)
class _Trial:
    platform: str | None
    used: set[str] = field(default_factory=set)


_trial = jax.make_user_context(None)


@contextmanager
def bodies_of(platform: str | None) -> Iterator[set[str]]:
    """Give what is traced here this platform's bodies at any size, or for `None` the formulas.

    This is for testing one against the other. It yields the names of the kernels whose bodies
    have been lowered.
    """
    trial = _Trial(platform)
    with _trial(trial):
        yield trial.used


_target: ContextVar[Target] = ContextVar("target")


def shapes_channels_last() -> set[Shape]:
    """For a body: those of the images that lie so in this program. It may add its own."""
    return _target.get().channels_last


@dataclass(frozen=True)
class _Site:
    """One call of a kernel as its author made it, and the `vmap`s around it, innermost first."""

    kernel: Kernel[Any, Any]
    avals: tuple[Any, ...]
    static: dict[str, Any]
    jaxpr: ClosedJaxpr
    trial: _Trial | None
    vmaps: tuple[tuple[int | None, ...], ...] = ()
    precision: str | None = field(default_factory=default_matmul_precision)
    """Of products. A body is traced later, outside any context that the call was in."""


class KernelCall(Traced):
    """A kernel's formula, which becomes a back end's body when it is lowered."""

    def __init__(self, site: _Site, jaxpr: ClosedJaxpr) -> None:
        super().__init__(site.kernel.name, jaxpr)
        self._site = site

    def body_for(self, target: Target) -> Flat:
        site, body = self._site, self._choose(target)
        if body is None:
            return self._keeping_layout(self.plain, target)
        tree = jax.tree.structure(site.avals)

        def run(*leaves: Array) -> Sequence[Array]:
            args = jax.tree.unflatten(tree, leaves)
            with free_promotion():
                _target.set(target)
                results = body.function(*args, **site.static)
            if results is NotImplemented:
                return jaxpr_as_fun(site.jaxpr)(*leaves)
            if site.trial:
                site.trial.used.add(self.name)
            return jax.tree.leaves(results)

        for dims in site.vmaps:
            run = jax.vmap(run, dims)
        return self._keeping_layout(full_precision_unless(site.precision)(run), target)

    def _keeping_layout(self, function: Flat, target: Target) -> Flat:
        shapes = {aval.shape for aval in (*self.jaxpr.in_avals, *self.jaxpr.out_avals)} - {()}
        if len(shapes) != 1 or not shapes <= target.channels_last:
            return function
        jaxpr = jax.make_jaxpr(function)(*self.jaxpr.in_avals)
        return partial(ChannelsLast(target.channels_last).run, jaxpr)

    def _choose(self, target: Target) -> Body | None:
        site = self._site
        body = site.kernel.bodies.get((site.trial or target).platform or "")
        sizes = [aval.size for aval in (*self.jaxpr.in_avals, *self.jaxpr.out_avals)]
        if body is None or (target.devices > 1 and not body.shards) or any(map(is_symbolic, sizes)):
            return None
        if any(is_complex(aval.dtype) for aval in self.jaxpr.in_avals):
            return None  # Bodies are written for real numbers.
        if not site.trial and max(sizes, default=0) < body.min_size:
            return None
        conditions = filter(None, [body.when] if site.trial else [body.when, body.pays])
        return body if all(holds(*site.avals, **site.static) for holds in conditions) else None

    @property
    def static(self) -> dict[str, Any] | None:
        """The call's static arguments, unless a `vmap` has changed what they mean."""
        return None if self._site.vmaps else self._site.static

    def arguments(self, leaves: Sequence[Any]) -> Any:
        """The formula's positional arguments, from one value for each operand."""
        return jax.tree.unflatten(jax.tree.structure(self._site.avals), leaves)

    def registered(self, platform: str) -> Body | None:
        """The platform's body for this kernel, whether or not this call gets it."""
        return self._site.kernel.bodies.get(platform)

    def forced(self, platform: str) -> "KernelCall":
        """This call as it would have been traced under `bodies_of(platform)`."""
        return KernelCall(replace(self._site, trial=_Trial(platform)), self.jaxpr)

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        jaxpr = jax.make_jaxpr(jax.vmap(self.plain, tuple(dims)))(*args)
        site = replace(self._site, vmaps=(*self._site.vmaps, tuple(dims)))
        return KernelCall(site, jaxpr)(*args)
