"""Dims and shapes, checked in the user's terms."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]


def canonical_dim(dim: int, ndim: int, name: str = "dim") -> int:
    """`dim` counted from the front. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(f"{name} {dim} is out of range: expected {-count} to {count - 1}")
    return dim % count


def canonical_dims(dims: int | Sequence[int], ndim: int, name: str = "dim") -> Shape:
    """One dim or several, counted from the front and in the given order."""
    given = (dims,) if isinstance(dims, int) else tuple(dims)
    found = tuple(canonical_dim(dim, ndim, name) for dim in given)
    if len(set(found)) < len(found):
        raise ValueError(f"{name} {given} names a dim twice")
    return found


def reduced_dims(dim: int | Sequence[int] | None, ndim: int) -> Shape:
    """The dims that a reduction runs over, in order: all of them for `None` or `()`."""
    found = () if dim is None else canonical_dims(dim, ndim)
    return tuple(sorted(found)) if found and ndim else tuple(range(ndim))


def per_dim(value: int | Sequence[int], count: int, name: str) -> Shape:
    """A size such as `stride`, given once or for each of `count` dims."""
    values = (value,) if isinstance(value, int) else tuple(value)
    if len(values) not in (1, count):
        raise ValueError(f"{name} must be one int or {count} of them, not {values}")
    return values * (count // len(values))


def broadcast_shapes(**operands: Array | float | None) -> Shape:
    """The shape that the operands, given by their names, broadcast to."""
    shapes = {name: np.shape(x) for name, x in operands.items() if x is not None}
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        found = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"{found} do not broadcast together") from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(reversed(shape), reversed(target))
    )
