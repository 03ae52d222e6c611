"""`x[...]`, and the ops that are one of its cases."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import (
    Box,
    Fault,
    Shape,
    canonical_dim,
    check_indices,
    converted,
    default_int,
    guarded,
    is_integer,
    op,
    staged,
)
from fvjp._core.registry import Declaration, register
from fvjp._core.watching import watcher
from fvjp._jax import is_symbolic, is_traced, max_dim, min_dim
from fvjp._ops.indexing.addressing import Layout, addresses, known
from fvjp._ops.indexing.gathering import take
from fvjp._ops.shapes.pieces import window
from fvjp._ops.shapes.reshaping import reshaped


def is_mask(index: Any) -> bool:
    """PyTorch reads bytes as a mask too."""
    return isinstance(index, Array | np.ndarray) and index.dtype in (np.bool_, np.uint8)


def coordinates(mask: Array, sizes: Shape) -> tuple[Any, ...]:
    """The indices of the true entries of a mask over dims of these `sizes`."""
    if mask.shape != sizes:
        raise IndexError(f"a mask of shape {mask.shape} does not match the dims {sizes} it indexes")
    return known(mask, "the mask", "use `where(mask, x, 0)` or `masked_fill`").nonzero()


def require_broadcast(indices: Sequence[Array]) -> None:
    shapes = [np.shape(index) for index in indices]
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None


class _Span(NamedTuple):
    """A `range` whose numbers may be symbolic."""

    start: int
    length: int
    step: int = 1

    @property
    def stop(self) -> int:
        """Just past the last entry."""
        return 0 if self.length == 0 else self.start + (self.length - 1) * self.step + 1


class _Selection:
    """A subscript, as a window of the tensor, then a reshape, then a gather."""

    def __init__(self, shape: Shape, items: Sequence[Any]) -> None:
        self.shape = shape
        self.spans: list[_Span] = []
        """The window, along each dim that the items have reached."""
        self.sizes: list[int] = []
        """Its shape, less the dims that an int names and with those that `None` adds."""
        self.indices: dict[int, Any] = {}
        """The index arrays, by their dim in that shape."""
        self.faults: list[Fault | None] = []
        if sum(item is ... for item in items) > 1:
            raise IndexError("a subscript can have only one ellipsis")
        spare = len(shape) - sum(map(_dims_taken, items))
        if spare < 0:
            raise IndexError(f"too many indices for a tensor of shape {shape}")
        for item in items:
            if item is ...:
                self._keep(spare)
            else:
                self._add(item)
        self._keep(len(shape) - len(self.spans))

    def _keep(self, count: int) -> None:
        sizes = self.shape[len(self.spans) :][:count]
        self.spans += [_Span(0, size) for size in sizes]
        self.sizes += sizes

    def _add(self, item: Any) -> None:
        dim = len(self.spans)
        if item is None:
            self.sizes.append(1)
        elif isinstance(item, int):
            size = self.shape[dim]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of range for dim {dim} of size {size}")
            self.spans.append(_Span(item + size if item < 0 else item, 1))
        elif isinstance(item, slice):
            self.spans.append(_span(item, self.shape[dim]))
            self.sizes.append(self.spans[-1].length)
        elif not is_mask(item):
            self.faults.append(check_indices(item, self.shape[dim], "index", negative=True))
            self.indices[len(self.sizes)] = item
            self._keep(1)
        elif item.ndim:
            found = coordinates(item, self.shape[dim : dim + item.ndim])
            self.indices.update(enumerate(found, len(self.sizes)))
            self._keep(item.ndim)
        else:
            (self.indices[len(self.sizes)],) = coordinates(item[None], (1,))
            self.sizes.append(1)


def _dims_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if is_mask(item) else 1


def _span(item: slice, size: int) -> _Span:
    bounds = [_unboxed(bound) for bound in (item.start, item.stop, item.step)]
    if any(is_traced(bound) for bound in bounds):
        raise TypeError(
            "a slice's bounds must be known while tracing; for a traced start and a fixed "
            "length, use `narrow(x, dim, start, length)`"
        )
    if bounds[2] is not None and bounds[2] <= 0:
        raise ValueError(f"a slice's step must be positive, not {bounds[2]}; to reverse, use flip")
    if not any(map(is_symbolic, (size, *bounds))):
        span = range(size)[slice(*bounds)] or range(0)
        return _Span(span.start, len(span), span.step)

    def placed(bound: Any, default: int) -> int:
        return default if bound is None else min_dim(max_dim(bound + size * (bound < 0), 0), size)

    start, stop, step = placed(bounds[0], 0), placed(bounds[1], size), bounds[2] or 1
    return _Span(start, max_dim(stop - start + step - 1, 0) // step, step)


def _unboxed(x: Any) -> Any:
    return x.data if isinstance(x, Box) else x


def _item(given: Any) -> Any:
    """One item of a subscript as `None`, an ellipsis, a slice, an int or an array."""
    item = _unboxed(given)
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple | range):
        leaves = jax.tree.map(_unboxed, item)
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


def _subscript(input: Array, key: Any) -> Array:
    # As in PyTorch, a short list that holds more than numbers stands for a tuple.
    is_nested = isinstance(key, list) and not all(map(np.isscalar, key)) and len(key) < 32
    given = key if is_nested or isinstance(key, tuple) else (key,)
    x = _unboxed(input)
    chosen = _Selection(np.shape(x), [_item(item) for item in given])
    starts = tuple(span.start for span in chosen.spans)
    stops = tuple(span.stop for span in chosen.spans)
    steps = tuple(span.step for span in chosen.spans)
    origin: Any = None
    if not is_traced(x) and not any(map(is_symbolic, stops)):
        # With the window's origin as an operand, `data[i : i + n]` in a loop compiles once.
        origin = np.array(starts, np.int32)
        starts, stops = (0,) * len(starts), tuple(map(operator.sub, stops, starts))
    dims, indices = tuple(chosen.indices), tuple(chosen.indices.values())
    y = _select(input, origin, starts, stops, steps, tuple(chosen.sizes), dims, indices)
    y = guarded(y, *chosen.faults)
    boxes = [type(item) for item in given if isinstance(item, Box)]
    return boxes[0](y) if boxes and not isinstance(y, Box) else y  # type: ignore[return-value]


@staged
def _select(
    x: Array,
    origin: Array | None,
    starts: Shape,
    stops: Shape,
    steps: Shape,
    sizes: Shape,
    dims: Shape,
    indices: Sequence[Array],
) -> Array:
    if origin is not None:
        x = lax.dynamic_slice(x, list(origin), stops, allow_negative_indices=False)
    x = reshaped(window(x, starts, stops, steps), sizes)
    if not dims:
        return x
    require_broadcast(indices)
    # The indices' dims take the place of those they index, or go first where a slice parts them.
    # Unlike in NumPy, a 0-d index has no say in that.
    whole_before = {dim - i for i, dim in enumerate(dims) if indices[i].ndim}
    place = whole_before.pop() if len(whole_before) == 1 else 0
    return take(x, addresses(indices, [sizes[dim] for dim in dims], wrap=True), Layout(dims, place))


def __getitem__(input: Array, indices: Any) -> Array:
    """`input[indices]`, with ints, slices, `None`, `...`, lists, and integer or boolean tensors.

    A boolean mask must be known, so it cannot be traced by `jit`.

    Backward: `g`, placed among zeros. Repeated indices add up.
    """
    # Not an `op`, which would hash the slices and could not tell `x[[0, 1]]` from `x[0, 1]`.
    return watcher.call("__getitem__", lambda args, _: _subscript(*args), (input, indices), {})


register(
    Declaration(
        __getitem__, ("Tensor.__getitem__",), "plain", (), creates=False, takes_complex=True
    )
)


def _locate(x: Array, dim: int, position: Array | int, name: str) -> tuple[slice, ...]:
    """The slices that come before `dim` in a subscript."""
    if np.ndim(x) == 0:
        raise IndexError(f"dim {dim} is out of range: the tensor is 0-d")
    if np.ndim(position) or not is_integer(jax.dtypes.result_type(position)):
        raise TypeError(f"{name} must be an int or a 0-d integer tensor")
    return (slice(None),) * canonical_dim(dim, np.ndim(x))


@op(jit=False, complex=True)
def select(input: Array, dim: int, index: Array | int) -> Array:
    """The slice at `index` along `dim`, without that dim.

    Backward: `g`, placed among zeros.
    """
    return _subscript(input, (*_locate(input, dim, index, "index"), index))


@op(jit=False, complex=True)
def narrow(input: Array, dim: int, start: Array | int, length: int) -> Array:
    """`length` slices along `dim`, from `start` on. `start` may be traced.

    Backward: `g`, placed among zeros.
    """
    before = _locate(input, dim, start, "start")
    size = np.shape(input)[dim]
    if not 0 <= length <= size:
        raise ValueError(f"length must be from 0 to {size}, the size of dim {dim}, not {length}")
    if is_traced(start):
        first = jnp.where(start < 0, converted(jnp.asarray(start), default_int()) + size, start)
        index = jnp.where(first < 0, size, first) + jnp.arange(length)
        return _subscript(input, (*before, index))
    offset = operator.index(start)
    if not -size <= offset <= size:
        raise IndexError(f"start {offset} is out of range: expected {-size} to {size}")
    offset += size * (offset < 0)
    if offset + length > size:
        raise ValueError(f"start {start} and length {length} reach past dim {dim} of size {size}")
    return _subscript(input, (*before, slice(offset, offset + length)))
