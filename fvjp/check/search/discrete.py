"""Hard values for the inputs that have no gradient: indices, labels and masks."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.trace.points import Vector
from fvjp.check.trace.subject import Subject

MOST_CHANGES = 8
"""Of masks and labels, so that a function with many of them costs no more than one with a few."""

Change = tuple[str, int, Vector]
"""What kind of input it is, the position of an array, and that array's new value."""


def variations(subject: Subject, fixed: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each kind of input, and `fixed` changed to be of that kind."""
    may_repeat = not jaxprs.needs_distinct_indices(subject.stripped)
    repeated = [_repeated(array) for array in fixed]
    if may_repeat and any(new is not old for new, old in zip(repeated, fixed)):
        yield "repeated indices", repeated
    changes = [*_masks(fixed), *_labels(subject, fixed, may_repeat)]
    for name, position, array in changes[:MOST_CHANGES]:
        yield name, [array if i == position else old for i, old in enumerate(fixed)]


def _is_permutation(indices: Vector) -> bool:
    """Which a rule may rely on."""
    last = indices.shape[-1] if indices.ndim else 0
    return last > 1 and bool((np.sort(indices) == np.arange(last)).all())


def _repeated(array: Any) -> Any:
    """Every other index copied from the one before, which keeps sorted indices sorted."""
    if not jnp.issubdtype(array.dtype, jnp.signedinteger) or array.size < 2:
        return array
    indices = np.array(array)
    if _is_permutation(indices):
        return array
    last = indices.shape[-1]
    rows = indices.reshape(-1, last if last > 1 else indices.size)
    rows[:, 1::2] = rows[:, :-1:2]
    return indices


def _is_pattern(mask: Vector) -> bool:
    """One-hot or triangular, which a rule may rely on."""
    if mask.ndim == 0 or mask.shape[-1] < 2:
        return False
    if (mask.sum(-1) == 1).all():
        return True
    if mask.ndim < 2 or mask.shape[-2] < 2:
        return False
    lower = [np.tril(np.ones(mask.shape[-2:], bool), k) for k in (0, -1)]
    return any((mask == triangle).all() or (mask != triangle).all() for triangle in lower)


def _masks(fixed: Sequence[Any]) -> Iterator[Change]:
    """Whole rows only, so that a mask of padding stays one."""
    for position, array in enumerate(fixed):
        if array.dtype != bool or not array.size or _is_pattern(np.asarray(array)):
            continue
        for value in (False, True):
            mask = np.array(array)
            mask[(-1,) * (mask.ndim - 1)] = value
            if not np.array_equal(mask, array):
                yield f"a {'mask with a row' if mask.ndim else 'flag'} of {value}", position, mask


def _labels(subject: Subject, fixed: Sequence[Any], may_repeat: bool) -> Iterator[Change]:
    """The integers that the function singles out, such as an `ignore_index`."""
    for position, value in jaxprs.singled_out_integers(subject.stripped, len(fixed)):
        if not jnp.issubdtype(fixed[position].dtype, jnp.integer):
            continue
        labels = np.array(fixed[position])
        limits = np.iinfo(labels.dtype)
        if labels.size and limits.min <= value <= limits.max and not _is_permutation(labels):
            labels.flat[-1] = value
            yield f"an integer equal to {value}", position, labels
            if may_repeat and labels.size > 1:
                yield f"integers that all equal {value}", position, np.full_like(labels, value)
