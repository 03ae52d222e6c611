"""How an array of indices addresses a tensor: what every gather and every scatter shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Fault,
    Shape,
    canonical_dim,
    check_indices,
    converted,
    default_int,
)
from fvjp._jax import is_traced


@dataclass(frozen=True)
class Layout:
    """Relates a tensor `x`, an `index` and the entries of `x` that it addresses.

    The last dim of `index` holds one coordinate for each of `dims`. Its other dims stand
    together among the entries' dims.
    """

    dims: Shape
    place: int = 0
    """Where the dims of `index` start among those of the entries."""
    paired: bool = False
    """Whether the other dims of `x` run along with those of `index`, or are taken whole."""

    def entries_shape(self, shape: Shape, index: Array) -> Shape:
        whole = [shape[dim] for dim in self._whole(len(shape))]
        return (*whole[: self.place], *index.shape[:-1], *whole[self.place :])

    def per_entry(self, each: Array, ndim: int) -> Array:
        """One value for each address, shaped to broadcast against the entries."""
        trailing = len(self._whole(ndim)) - self.place
        return each.reshape(each.shape + (1,) * trailing)

    def outside(self, shape: Shape, index: Array) -> Array:
        """Which addresses are out of range."""
        return ((index < 0) | (index >= jnp.array([shape[dim] for dim in self.dims]))).any(-1)

    def gather(self, x: Array, index: Array, mode: str = "clip") -> Array:
        """The addressed entries."""
        if x.size == 0 or index.size == 0:
            return jnp.zeros_like(x, shape=self.entries_shape(x.shape, index))
        numbers = lax.GatherDimensionNumbers(*self._numbers(x, index))
        whole = self._whole(x.ndim)
        sizes = tuple(size if dim in whole else 1 for dim, size in enumerate(x.shape))
        return lax.gather(x, index, numbers, sizes, mode=mode)

    def scatter(
        self, how: Callable[..., Array], x: Array, index: Array, entries: Array, mode: str = "clip"
    ) -> Array:
        """`x`, with `entries` merged into it by `how`, which is one of `lax`'s scatters."""
        if x.size == 0 or index.size == 0:
            return x
        entries = jnp.broadcast_to(entries, self.entries_shape(x.shape, index)).astype(x.dtype)
        numbers = lax.ScatterDimensionNumbers(*self._numbers(x, index))
        return how(x, index, entries, numbers, mode=mode)

    def _whole(self, ndim: int) -> list[int]:
        return [] if self.paired else [dim for dim in range(ndim) if dim not in self.dims]

    def _numbers(self, x: Array, index: Array) -> tuple[Shape, Shape, Shape, Shape, Shape]:
        rank = index.ndim - 1
        offsets = tuple(i + rank * (i >= self.place) for i in range(len(self._whole(x.ndim))))
        # Declared as batch dims, these can be sharded with no communication.
        batch = tuple(dim for dim in range(x.ndim) if self.paired and dim not in self.dims)
        return offsets, self.dims, self.dims, batch, tuple(dim + rank - x.ndim for dim in batch)


def addresses(indices: Sequence[Array], sizes: Sequence[int], *, wrap: bool = False) -> Array:
    """The `index` of a `Layout`, from one array for each dim. `wrap` counts negatives back."""
    coordinates = []
    for given, size in zip(jnp.broadcast_arrays(*indices), sizes):
        if size == 0 and given.size:
            raise IndexError("every index is out of range for size 0")
        index = converted(given, default_int())
        coordinates.append(jnp.where(given < 0, index + size, index) if wrap else index)
    return jnp.stack(coordinates, -1)


def known(x: Array | int, name: str, remedy: str) -> np.ndarray[Any, Any]:
    """The values of `x`, on which the shape of a result depends."""
    if is_traced(x):
        raise TypeError(
            f"the result's shape depends on the values of {name}, which are not known under "
            f"jit or vmap; for a fixed shape, {remedy}"
        )
    return np.asarray(x)


def size_along(x: Array, dim: int) -> int:
    """For the ops that treat a 0-d tensor as one of size 1."""
    shape = getattr(x, "shape", ()) or (1,)
    return shape[canonical_dim(dim, len(shape))]


def check_along(input: Array, dim: int, index: Array) -> Fault | None:
    return check_indices(index, size_along(input, dim), "index")


def implausible(dtype: np.dtype[Any]) -> Any:
    """What stands for an entry out of range in a dtype that has no NaN, as in JAX's gather."""
    if dtype == np.bool_:
        return True
    limits = np.iinfo(dtype)
    return dtype.type(limits.min or limits.max)
