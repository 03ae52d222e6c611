"""PyTorch's conventions, where fvjp's op of the same name has others."""

from collections.abc import Callable
from functools import partial

from jax import Array, lax

from fvjp import _functions as ops
from fvjp._torch.aten.table import translates


def _first_extremum(
    locate: Callable[..., Array], input: Array, dim: int, keepdim: bool
) -> tuple[Array, Array]:
    """At a tie the first entry takes the whole gradient."""
    indices = locate(lax.stop_gradient(input), dim, keepdim=True)
    found = ops.gather(input, dim, indices), indices
    return found if keepdim else (ops.squeeze(found[0], dim), ops.squeeze(indices, dim))


translates("max.dim")(partial(_first_extremum, ops.argmax))
translates("min.dim")(partial(_first_extremum, ops.argmin))
