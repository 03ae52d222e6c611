"""Reads a subscript as PyTorch does, for `x[...]` and for `x.at[...]`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import Box, Fault, Shape, check_indices, is_integer
from fvjp._jax import is_symbolic, is_traced, max_dim, min_dim
from fvjp._ops.indexing.addressing import Layout, addresses, known


def is_mask(index: Any) -> bool:
    """PyTorch reads bytes as a mask too."""
    return isinstance(index, Array | np.ndarray) and index.dtype in (np.bool_, np.uint8)


def unboxed(x: Any) -> Any:
    return x.data if isinstance(x, Box) else x


def given_items(key: Any) -> Sequence[Any]:
    """The items of a subscript. As in PyTorch, a short list of more than numbers is a tuple."""
    is_nested = isinstance(key, list) and not all(map(np.isscalar, key)) and len(key) < 32
    return key if is_nested or isinstance(key, tuple) else (key,)


def canonical_item(given: Any) -> Any:
    """One item of a subscript as `None`, an ellipsis, a slice, an int or an array."""
    item = unboxed(given)
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple | range):
        leaves = jax.tree.map(unboxed, item)
        has_tracer = any(is_traced(leaf) for leaf in jax.tree.leaves(leaves))
        item = jnp.asarray(leaves) if has_tracer else np.asarray(leaves)
        item = item if item.size else item.astype(int)
    elif isinstance(item, bool | np.bool_):
        item = np.asarray(item)
    if is_mask(item):
        return item
    if not isinstance(item, Array | np.ndarray | np.integer) or not is_integer(item.dtype):
        found = getattr(item, "dtype", type(item).__name__)
        raise TypeError(f"an index must be an int, a slice, or hold integers or bools, not {found}")
    return item if item.ndim or is_traced(item) else operator.index(item)


class Span(NamedTuple):
    """A `range` whose numbers may be symbolic."""

    start: int
    length: int
    step: int = 1

    @property
    def stop(self) -> int:
        """Just past the last entry."""
        return 0 if self.length == 0 else self.start + (self.length - 1) * self.step + 1


def span_of(item: slice, size: int) -> Span:
    bounds = [unboxed(bound) for bound in (item.start, item.stop, item.step)]
    if any(is_traced(bound) for bound in bounds):
        raise TypeError(
            "a slice's bounds must be known while tracing; for a traced start and a fixed length, "
            "use `narrow(x, dim, start, length)`, or index with `start + fvjp.arange(length)`"
        )
    if bounds[2] is not None and bounds[2] <= 0:
        raise ValueError(f"a slice's step must be positive, not {bounds[2]}; to reverse, use flip")
    if not any(map(is_symbolic, (size, *bounds))):
        span = range(size)[slice(*bounds)] or range(0)
        return Span(span.start, len(span), span.step)

    def placed(bound: Any, default: int) -> int:
        return default if bound is None else min_dim(max_dim(bound + size * (bound < 0), 0), size)

    start, stop, step = placed(bounds[0], 0), placed(bounds[1], size), bounds[2] or 1
    return Span(start, max_dim(stop - start + step - 1, 0) // step, step)


class Selection:
    """A subscript of canonical items, as a window of the tensor, a reshape and then a gather."""

    def __init__(self, shape: Shape, items: Sequence[Any]) -> None:
        self.shape = shape
        self.spans: list[Span] = []
        """The window, along each dim that the items have reached."""
        self.sizes: list[int] = []
        """Its shape, less the dims that an int names and with those that `None` adds."""
        self.tensors: dict[int, Any] = {}
        """The index arrays and the masks, by their first dim in that shape."""
        self.faults: list[Fault | None] = []
        if sum(item is ... for item in items) > 1:
            raise IndexError("a subscript can have only one ellipsis")
        spare = len(shape) - sum(map(dims_taken, items))
        if spare < 0:
            raise IndexError(
                f"too many indices: got them for {len(shape) - spare} dims of a tensor of shape "
                f"{shape}"
            )
        for item in items:
            if item is ...:
                self._keep(spare)
            else:
                self._add(item)
        self._keep(len(shape) - len(self.spans))

    def indices(self, remedy: str) -> dict[int, Any]:
        """The index arrays by their dims, with those of the masks, which must be known."""
        found: dict[int, Any] = {}
        for dim, item in self.tensors.items():
            each = known(item, "the mask", remedy).nonzero() if is_mask(item) else [item]
            found.update(enumerate(each, dim))
        return found

    def _keep(self, count: int) -> None:
        sizes = self.shape[len(self.spans) :][:count]
        self.spans += [Span(0, size) for size in sizes]
        self.sizes += sizes

    def _add(self, item: Any) -> None:
        dim = len(self.spans)
        if item is None:
            self.sizes.append(1)
        elif isinstance(item, int):
            size = self.shape[dim]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of range for dim {dim} of size {size}")
            self.spans.append(Span(item + size if item < 0 else item, 1))
        elif isinstance(item, slice):
            self.spans.append(span_of(item, self.shape[dim]))
            self.sizes.append(self.spans[-1].length)
        elif not is_mask(item):
            self.faults.append(check_indices(item, self.shape[dim], "index", negative=True))
            self.tensors[len(self.sizes)] = item
            self._keep(1)
        elif item.ndim:
            if item.shape != (sizes := self.shape[dim : dim + item.ndim]):
                raise IndexError(
                    f"a mask of shape {item.shape} does not match the dims {sizes} it indexes"
                )
            self.tensors[len(self.sizes)] = item
            self._keep(item.ndim)
        else:
            self.tensors[len(self.sizes)] = (item if is_traced(item) else np.asarray(item))[None]
            self.sizes.append(1)


def dims_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if is_mask(item) else 1


def addressed(sizes: Shape, dims: Shape, indices: Sequence[Array]) -> tuple[Array, Layout]:
    """The index and the layout of a selection's gather, from its index arrays and their dims."""
    shapes = [index.shape for index in indices]
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None
    # The indices' dims take the place of those they index, or go first where a slice parts them.
    # Unlike in NumPy, a 0-d index has no say in that.
    whole_before = {dim - i for i, dim in enumerate(dims) if indices[i].ndim}
    place = whole_before.pop() if len(whole_before) == 1 else 0
    return addresses(indices, [sizes[dim] for dim in dims], wrap=True), Layout(dims, place)
