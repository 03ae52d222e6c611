"""Hard values for the inputs that have no gradient: indices, lengths, labels and masks."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.trace.points import Vector
from fvjp.check.trace.subject import Subject

MOST_CHANGES = 12
"""So that a function with many integer arrays costs no more than one with a few."""

Change = tuple[str, int, Vector]
"""What kind of input it is, the position of an array, and that array's new value."""


def variations(
    subject: Subject, fixed: Sequence[Any], rng: np.random.Generator
) -> Iterator[tuple[str, list[Any]]]:
    """Each kind of input, and `fixed` changed to be of that kind."""
    if not fixed:
        return
    sizes = {n for shape in subject.inputs.shapes for n in shape}
    summed = sizes if jaxprs.reads_group_sizes(subject.stripped) else set()
    is_partition = [is_offsets(a, sizes) or is_group_sizes(a, summed) for a in fixed]
    may_repeat = not jaxprs.needs_distinct_indices(subject.stripped)
    # Labels such as `arange(n)` are a permutation by chance, if they index a longer dim.
    indexed = jaxprs.indexed_sizes(subject.stripped)
    permutes = [
        is_index(a) and is_permutation(np.asarray(a)) and (not indexed or a.shape[-1] in indexed)
        for a in fixed
    ]
    repeated = [a if any(kept) else _repeated(a) for a, *kept in zip(fixed, is_partition, permutes)]
    if may_repeat and any(new is not old for new, old in zip(repeated, fixed)):
        yield "repeated indices", repeated
    changes = [*_masks(fixed), *_labels(subject, fixed, may_repeat)]
    for position, array in enumerate(fixed):
        if is_partition[position]:
            changes += [(name, position, new) for name, new in _partitions(array, sizes)]
        elif may_repeat and is_index(array) and not permutes[position]:
            changes += [(name, position, new) for name, new in _shorter(np.asarray(array), rng)]
    for name, position, array in changes[:MOST_CHANGES]:
        yield name, [array if i == position else old for i, old in enumerate(fixed)]


def is_index(array: Any) -> bool:
    """Unsigned integers are taken for random bits."""
    return jnp.issubdtype(array.dtype, jnp.signedinteger) and array.size > 0


def is_offsets(array: Any, sizes: Collection[int]) -> bool:
    """Whether it rises from 0 to one of the sizes, as the starts of packed sequences do."""
    if not is_index(array) or array.ndim != 1 or array.size < 3:
        return False
    values = np.asarray(array)
    spans = values[0] == 0 and values[-1] in sizes and values[-1] != len(values)
    return bool(spans and (np.diff(values) >= 0).all())


def is_group_sizes(array: Any, sizes: Collection[int]) -> bool:
    return is_index(array) and array.ndim == 1 and int(np.sum(array)) in sizes


def _partitions(array: Any, sizes: Collection[int]) -> Iterator[tuple[str, Vector]]:
    """Other cuts of the same total."""
    as_offsets = is_offsets(array, sizes)
    groups = np.diff(np.asarray(array)) if as_offsets else np.asarray(array)
    for name, least in (("groups of unequal sizes", 1), ("an empty group", 0)):
        cut = groups.copy()
        cut[0] = min(cut[0], least)
        cut[-1] += groups.sum() - cut.sum()
        yield name, (np.append(0, cut.cumsum()) if as_offsets else cut).astype(array.dtype)


def _shorter(values: Vector, rng: np.random.Generator) -> Iterator[tuple[str, Vector]]:
    """No integer grows, so an index stays in range and a length within its padding."""
    is_last = np.arange(values.size).reshape(values.shape) == values.size - 1
    is_sorted = values.ndim and (np.diff(values) >= 0).all()
    for name, most in {
        "smaller integers": rng.integers(1, np.maximum(values, 2)),
        "integers less by 1": np.maximum(values - 1, 1),
        "an integer of 1": np.where(is_last, 1, values),
        "an integer of 0": np.where(is_last, 0, values),
    }.items():
        changed = np.minimum(values, most).astype(values.dtype)
        if not np.array_equal(changed, values):
            yield name, np.sort(changed) if is_sorted else changed


def is_permutation(indices: Vector) -> bool:
    """Which a rule may rely on."""
    last = indices.shape[-1] if indices.ndim else 0
    return last > 1 and bool((np.sort(indices) == np.arange(last)).all())


def _repeated(array: Any) -> Any:
    """Every other index copied from the one before, which keeps sorted indices sorted."""
    if not is_index(array) or array.size < 2:
        return array
    indices = np.array(array)
    last = indices.shape[-1]
    rows = indices.reshape(-1, last if last > 1 else indices.size)
    rows[:, 1::2] = rows[:, :-1:2]
    return indices


def is_pattern(mask: Vector) -> bool:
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
    """Whole rows, or the end of one, so that a mask of padding stays one."""
    for position, array in enumerate(fixed):
        if array.dtype != bool or not array.size or is_pattern(np.asarray(array)):
            continue
        for value in (False, True):
            mask = np.array(array)
            mask[(-1,) * (mask.ndim - 1)] = value
            if not np.array_equal(mask, array):
                yield f"a {'mask with a row' if mask.ndim else 'flag'} of {value}", position, mask
        if array.ndim and array.shape[-1] > 1:
            padded = np.array(array)
            padded[(-1,) * (padded.ndim - 1)][(array.shape[-1] + 1) // 2 :] = False
            if not np.array_equal(padded, array):
                yield "a mask with a row that ends in False", position, padded


def _labels(subject: Subject, fixed: Sequence[Any], may_repeat: bool) -> Iterator[Change]:
    """The integers that the function singles out, such as an `ignore_index`."""
    for position, value in jaxprs.singled_out_integers(subject.stripped, len(fixed)):
        if not jnp.issubdtype(fixed[position].dtype, jnp.integer):
            continue
        labels = np.array(fixed[position])
        limits = np.iinfo(labels.dtype)
        is_held = is_permutation(labels) and value in labels
        if labels.size and limits.min <= value <= limits.max and not is_held:
            labels.flat[-1] = value
            yield f"an integer equal to {value}", position, labels
            if may_repeat and labels.size > 1:
                yield f"integers that all equal {value}", position, np.full_like(labels, value)
