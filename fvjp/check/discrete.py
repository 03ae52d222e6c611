"""Hard values for the inputs that have no gradient: indices, labels and masks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from fvjp.check import jaxprs
from fvjp.check.subject import Subject, Vector

MOST_CHANGES = 8
"""Of masks and labels, so that a function with many of them costs no more than one with a few."""
SAME_ENTRIES = jaxprs.SAME_VALUES - {"abs"} | {"slice", "transpose", "pad", "dynamic_slice"}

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
    found: list[tuple[int, int]] = []
    _follow(subject.stripped.jaxpr, [*map(_Input, range(len(fixed)))], found)
    for position, value in dict.fromkeys(found):
        if not jnp.issubdtype(fixed[position].dtype, jnp.integer):
            continue
        labels = np.array(fixed[position])
        limits = np.iinfo(labels.dtype)
        if labels.size and limits.min <= value <= limits.max and not _is_permutation(labels):
            labels.flat[-1] = value
            yield f"an integer equal to {value}", position, labels
            if may_repeat and labels.size > 1:
                yield f"integers that all equal {value}", position, np.full_like(labels, value)


class _Input(NamedTuple):
    """Stands for any array that holds entries of this input."""

    position: int


def _follow(jaxpr: Any, args: list[Any], found: list[tuple[int, int]]) -> list[Any]:
    """Run on `_Input`s, ints and `None`s, and note which input is held equal to which int."""
    known = dict(zip(reversed(jaxpr.invars), reversed(args)))

    def read(atom: Any) -> _Input | int | None:
        if not isinstance(atom, Literal):
            return known.get(atom)
        value = np.asarray(atom.val)
        return value.item() if value.ndim == 0 and value.dtype.kind in "iu" else None

    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, [*map(read, eqn.invars)]
        if name in SAME_ENTRIES:
            known[eqn.outvars[0]] = operands[0]
        elif name in ("eq", "ne"):
            pairs = (operands, operands[::-1])
            found += [(a.position, b) for a, b in pairs if type(a) is _Input and type(b) is int]
        elif name != "while":  # Whose operands do not line up with its body's.
            for inner in jaxprs_in_params(eqn.params):
                results = _follow(inner, operands, found)
                if name == "jit":
                    known.update(zip(eqn.outvars, results))
    return [*map(read, jaxpr.outvars)]
