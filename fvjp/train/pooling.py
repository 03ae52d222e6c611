"""Makes a mean over a part of a batch divide as the whole batch's mean does.

The batch's mean is `Σ totalᵢ / Σ divisorᵢ`, which is not the mean of the parts' quotients. It is
the mean of `totalᵢ / divisor`, where `divisor` is pooled: the mean of all the parts' divisors. A
loss that is not linear in such a mean needs the totals pooled too.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._jax import ClosedJaxpr, Site, Taps, fill, jaxpr_as_fun, pick, trimmed
from fvjp._ops.losses.reduction import BatchSum
from fvjp.train.objective import Inputs, Loss, Outputs


class Pooling:
    """A loss that is traced for one part, and the sums in it that must be pooled."""

    def __init__(self, loss: Loss, params: Any, part: Inputs, whole: Inputs, rows: int) -> None:
        self._jaxpr, shapes = jax.make_jaxpr(loss, return_shape=True)(params, part)
        self._outputs: Any = jax.tree.structure(shapes)
        self._taps, self._quiet_taps = Taps(BatchSum), Taps(BatchSum, quiet=True)
        self._sites = self._taps.sites(self._jaxpr)
        self.is_needed = False
        self.is_linear = True
        """Whether the loss's gradient is the mean of the parts', given the pooled divisors."""

        of_value, _ = trimmed(self._jaxpr, [i == 0 for i in range(len(self._jaxpr.out_avals))])
        counted = self._taps.sites(of_value)
        if self._taps.has_hidden(of_value) or any(site.is_in_while for site in counted):
            _refuse("is inside a while_loop, or a function with its own backward rule")
        if counted:
            self._choose(params, part, _sites_for(loss, params, whole, self._sites), rows)

    def sums(self, params: Any, part: Inputs) -> tuple[list[Array], Any]:
        """A part's own values of the pooled sums, and the next model state."""
        nothing = [None] * len(self._sites)
        results, found = self._quiet_taps.run(self._jaxpr, jax.tree.leaves((params, part)), nothing)
        return pick(found, self._pooled), self._outputs.unflatten(results)[1][0]

    def loss(self, pooled: Sequence[Array], params: Any, part: Inputs) -> Outputs:
        """The loss of a part, with these values for the pooled sums."""
        given = fill([None] * len(self._sites), self._pooled, pooled)
        results, _ = self._taps.run(self._jaxpr, jax.tree.leaves((params, part)), given)
        return self._outputs.unflatten(results)

    def _choose(self, params: Any, part: Inputs, whole: list[Site[BatchSum]], rows: int) -> None:
        sites = self._sites
        if len(whole) != len(sites):
            _refuse("is taken more often for a larger batch, as in a Python loop over its rows")
        graph = _Graph(self._quiet_taps, self._jaxpr, params, part)
        counted = graph.behind_value()
        sums = [
            counts and _spans_batch(site, counterpart, rows)
            for counts, site, counterpart in zip(counted, sites, whole)
        ]
        divisors = [is_sum and site.mark.is_divisor for is_sum, site in zip(sums, sites)]
        totals = [is_sum and not site.mark.is_divisor for is_sum, site in zip(sums, sites)]
        self.is_linear = not graph.reads_params(divisors) and graph.is_linear_in(totals)
        self._pooled = divisors if self.is_linear else sums
        self.is_needed = any(self._pooled)
        if any(pick(graph.read_by(counted), totals) + pick(graph.read_by(self._pooled), sums)):
            _refuse("depends on the value of another such mean")


class _Graph:
    """What depends on what in a loss, whose sums are cut out and made inputs."""

    def __init__(self, taps: Taps[BatchSum], jaxpr: ClosedJaxpr, params: Any, part: Inputs) -> None:
        def cut(sums: list[Array], args: list[Array]) -> tuple[Array, list[Array]]:
            results, found = taps.run(jaxpr, args, sums)
            return results[0], found

        self._sums = [site.zeros() for site in taps.sites(jaxpr)]
        self._args = jax.tree.leaves((params, part))
        self._param_count = len(jax.tree.leaves(params))
        self._jaxpr = jax.make_jaxpr(cut)(self._sums, self._args)

    def read_by(self, chosen: list[bool], *, value: bool = False) -> list[bool]:
        """The sums that the chosen ones, or the value, are directly computed from."""
        return trimmed(self._jaxpr, [value, *chosen])[1][: len(self._sums)]

    def behind_value(self) -> list[bool]:
        """The sums that the value depends on. The others are for `aux` or the model state."""
        found = [False] * len(self._sums)
        while (more := self.read_by(found, value=True)) != found:
            found = more
        return found

    def reads_params(self, chosen: list[bool]) -> bool:
        read = trimmed(self._jaxpr, [False, *chosen])[1]
        return any(read[len(self._sums) :][: self._param_count])

    def is_linear_in(self, chosen: list[bool]) -> bool:
        """Whether the value's slopes along the chosen sums depend on none of them."""
        value, read = trimmed(self._jaxpr, [True] + [False] * len(self._sums))

        def at(sums: list[Array]) -> Array:
            inputs = pick([*fill(self._sums, chosen, sums), *self._args], read)
            return jnp.real(jaxpr_as_fun(value)(*inputs)[0]).sum()

        slopes = jax.make_jaxpr(jax.grad(at))(pick(self._sums, chosen))
        return not any(trimmed(slopes, [True] * sum(chosen))[1])


def _sites_for(
    loss: Loss, params: Any, whole: Inputs, of_part: list[Site[BatchSum]]
) -> list[Site[BatchSum]]:
    """The sums in the loss of the whole batch, which is traced and never run."""
    try:
        return Taps(BatchSum).sites(jax.make_jaxpr(loss)(params, whole))
    except (TypeError, ValueError, AssertionError):  # The loss is written for a part's size.
        if any(math.prod(site.shape) > site.shards for site in of_part):
            _refuse("is under vmap or scan, in a loss that cannot take the whole batch")
        return of_part


def _spans_batch(part: Site[BatchSum], whole: Site[BatchSum], rows: int) -> bool:
    """Whether a sum runs over the batch's rows, and not within each of them.

    `vmap` or `scan` over heads or time steps makes as many sums for a part as for the batch. Over
    the rows it makes some for each row, and those are right as they are.
    """
    if part.shape == whole.shape:
        return True
    growing = [size for size, other in zip(part.shape, whole.shape) if size != other]
    is_alike = len(part.shape) == len(whole.shape) and part.mark.terms == whole.mark.terms
    if not is_alike or math.prod(growing) * part.shards % rows:
        _refuse("is taken over groups of rows, which are other groups in a part than in the batch")
    return False


def _refuse(cause: str) -> NoReturn:
    raise ValueError(
        "train_step: accumulate cannot give the whole batch's update, since a mean over ignored or "
        f"weighted targets {cause}. Take that mean once over the batch, or pass weight= to say "
        "what each part counts for"
    )
