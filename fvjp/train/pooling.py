"""Makes a mean over a part of a batch divide as the whole batch's mean does.

The batch's mean is `Σ totalᵢ / Σ divisorᵢ`, which is not the mean of the parts' quotients. It is
the mean of `totalᵢ / divisor`, where `divisor` is pooled: the mean of all the parts' divisors. A
loss that is not linear in such a mean needs the totals pooled too.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._jax import ClosedJaxpr, Marks, Place, fill, jaxpr_as_fun, pick, trimmed
from fvjp._ops.losses.reduction import BatchSum
from fvjp.train.objective import Inputs, Loss, Outputs


class Pooling:
    """A loss that is traced for one part, and the sums in it that must be pooled."""

    def __init__(self, loss: Loss, params: Any, part: Inputs, whole: Inputs, rows: int) -> None:
        self._jaxpr, shapes = jax.make_jaxpr(loss, return_shape=True)(params, part)
        self._outputs: Any = jax.tree.structure(shapes)
        self._marks, self._quiet_marks = Marks(BatchSum), Marks(BatchSum, quiet=True)
        self._places = self._marks.places(self._jaxpr)
        self.is_needed = False
        """Whether there is anything to pool."""
        self.is_constant = True
        """Whether what is pooled is the same for all parameters, and so takes no gradient."""

        of_value, _ = trimmed(self._jaxpr, [i == 0 for i in range(len(self._jaxpr.out_avals))])
        counted = self._marks.places(of_value)
        if self._marks.has_hidden(of_value) or any(place.is_in_while for place in counted):
            _refuse("is inside a while_loop, or a function with its own backward rule")
        if counted:
            self._choose(params, part, _places_for(loss, params, whole, self._places), rows)

    def sums(self, params: Any, part: Inputs) -> tuple[list[Array], Any]:
        """A part's own values of the pooled sums, and the next model state."""
        nothing = [None] * len(self._places)
        results, found = self._quiet_marks.run(
            self._jaxpr, jax.tree.leaves((params, part)), nothing
        )
        return pick(found, self._pooled), self._outputs.unflatten(results)[1][0]

    def loss(self, pooled: Sequence[Array], params: Any, part: Inputs) -> Outputs:
        """The loss of a part, with these values for the pooled sums."""
        given = fill([None] * len(self._places), self._pooled, pooled)
        results, _ = self._marks.run(self._jaxpr, jax.tree.leaves((params, part)), given)
        return self._outputs.unflatten(results)

    def _choose(self, params: Any, part: Inputs, whole: list[Place[BatchSum]], rows: int) -> None:
        places = self._places
        if len(whole) != len(places):
            _refuse("is taken more often for a larger batch, as in a Python loop over its rows")
        graph = _Graph(self._quiet_marks, self._jaxpr, params, part)
        # The others are for `aux` or the model state alone, and stay a part's own.
        counted, _ = graph.behind([False] * len(places), value=True)
        sums = [
            counts and _spans_batch(place, counterpart, rows)
            for counts, place, counterpart in zip(counted, places, whole)
        ]
        divisors = [is_sum and place.mark.is_divisor for is_sum, place in zip(sums, places)]
        totals = [is_sum and not place.mark.is_divisor for is_sum, place in zip(sums, places)]
        self._pooled = divisors if graph.is_linear_in(totals) else sums
        behind_pooled, reads_params = graph.behind(self._pooled)
        self.is_needed, self.is_constant = any(self._pooled), not reads_params
        if any(pick(behind_pooled, sums) + pick(graph.behind(counted)[0], totals)):
            _refuse("depends on the value of another such mean")


class _Graph:
    """What depends on what in a loss, whose sums are cut out and made inputs."""

    def __init__(
        self, marks: Marks[BatchSum], jaxpr: ClosedJaxpr, params: Any, part: Inputs
    ) -> None:
        def cut(sums: list[Array], args: list[Array]) -> tuple[Array, list[Array]]:
            results, found = marks.run(jaxpr, args, sums)
            return results[0], found

        self._sums = [place.zeros() for place in marks.places(jaxpr)]
        self._args = jax.tree.leaves((params, part))
        self._param_count = len(jax.tree.leaves(params))
        self._jaxpr = jax.make_jaxpr(cut)(self._sums, self._args)

    def behind(self, chosen: list[bool], *, value: bool = False) -> tuple[list[bool], bool]:
        """Which sums the chosen ones, or the value, depend on, and whether on a parameter too."""
        count = len(self._sums)
        found = [False] * count
        while True:
            _, read = trimmed(self._jaxpr, [value, *map(operator.or_, chosen, found)])
            if read[:count] == found:
                return found, any(read[count : count + self._param_count])
            found = read[:count]

    def is_linear_in(self, chosen: list[bool]) -> bool:
        """Whether the value's slopes along the chosen sums depend on none of them."""
        value, read = trimmed(self._jaxpr, [True] + [False] * len(self._sums))

        def at(sums: list[Array]) -> Array:
            inputs = pick([*fill(self._sums, chosen, sums), *self._args], read)
            return jnp.real(jaxpr_as_fun(value)(*inputs)[0]).sum()

        slopes = jax.make_jaxpr(jax.grad(at))(pick(self._sums, chosen))
        return not any(trimmed(slopes, [True] * sum(chosen))[1])


def _places_for(
    loss: Loss, params: Any, whole: Inputs, of_part: list[Place[BatchSum]]
) -> list[Place[BatchSum]]:
    """The sums in the loss of the whole batch, which is traced and never run."""
    try:
        return Marks(BatchSum).places(jax.make_jaxpr(loss)(params, whole))
    except (TypeError, ValueError, AssertionError):  # The loss is written for a part's size.
        if any(math.prod(place.shape) > place.shards for place in of_part):
            _refuse("is under vmap or scan, in a loss that cannot take the whole batch")
        return of_part


def _spans_batch(part: Place[BatchSum], whole: Place[BatchSum], rows: int) -> bool:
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
