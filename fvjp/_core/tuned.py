"""A fast path for the CPU, beside the plain formula that every other device gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from fvjp._core.dtypes import free_promotion
from fvjp._core.opaque import Dims, Flat, Traced, vary_together


@dataclass(frozen=True)
class Tuned:
    """Two ways to compute one function of `(*pytrees_of_arrays, **static)`, for use in a rule.

    The choice is made when the program is compiled, so `cpu` is traced only if it runs. It is
    never differentiated: forward mode and higher orders go through `plain`.
    """

    plain: Callable[..., Any]
    cpu: Callable[..., Any]
    when: Callable[..., bool] | None = None
    """Whether `cpu` pays for these shapes and options. It takes the same arguments."""
    shards: bool = False
    """Whether `cpu` may be split over devices. A loop over the batch would gather it."""
    min_size: int = 0
    """The elements that an operand must have for `cpu` to pay, counting the dims of any `vmap`."""

    def __call__(self, *args: Any, **static: Any) -> Any:
        if self.when is not None and not self.when(*args, **static):
            return self.plain(*args, **static)
        leaves, tree = jax.tree.flatten(args)
        leaves = vary_together(leaves)

        def plain(*leaves: Array) -> Any:
            return self.plain(*jax.tree.unflatten(tree, leaves), **static)

        def cpu(*leaves: Array) -> list[Array]:
            with free_promotion():
                return jax.tree.leaves(self.cpu(*jax.tree.unflatten(tree, leaves), **static))

        jaxpr, shapes = jax.make_jaxpr(plain, return_shape=True)(*leaves)
        results = _Choice(self, jaxpr, cpu)(*leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


class _Choice(Traced):
    def __init__(self, tuned: Tuned, jaxpr: Any, cpu: Flat) -> None:
        super().__init__(tuned.cpu.__name__, jaxpr)
        self._tuned, self._cpu = tuned, cpu

    def on_cpu(self, sharded: bool) -> Flat | None:
        size = max((aval.size for aval in self.jaxpr.in_avals), default=0)
        pays = size >= self._tuned.min_size and (self._tuned.shards or not sharded)
        return self._cpu if pays else None

    def batch(self, args: Sequence[Array], dims: Dims) -> Sequence[Array]:
        jaxpr = jax.make_jaxpr(jax.vmap(self.plain, tuple(dims)))(*args)
        return _Choice(self._tuned, jaxpr, jax.vmap(self._cpu, tuple(dims)))(*args)
