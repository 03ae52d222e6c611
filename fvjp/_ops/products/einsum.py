"""Einstein summation, as a chain of contractions."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import opt_einsum
from jax import Array

from fvjp._core import (
    op,
    promote,
    require_same_dtype,
)
from fvjp._jax import is_symbolic
from fvjp._ops.products.contraction import Labelled, Labels, contract, label_sizes
from fvjp._ops.reductions import sums
from fvjp._ops.shapes.diagonals import diagonal
from fvjp._ops.shapes.permuting import permuted

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
"""A letter's label is its position here. An ellipsis's dims have the labels ..., -2, -1."""


_LIKELY_SIZE = 32
"""Stands for a size that an export leaves open, in choosing the order of contractions."""


@op(overflow="estimated", complex=True)
def einsum(*args: str | Array | int | Sequence[Array | int | EllipsisType]) -> Array:
    """Sum products of the operands as an equation such as `"...ij,jk->...ik"` says.

    The operands follow the equation, one by one or as a list; or each is followed by a list of
    ints in place of an equation. Dims of size 1 broadcast. Three or more operands are contracted
    in the order that needs the least work.

    Backward: for each contraction of two operands, `g` contracted with the other.
    """
    equation, arrays = _equation_and_operands(args)
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if len(terms.split(",")) != len(arrays):
        raise ValueError(f"equation {equation!r} does not have a term for {len(arrays)} operands")
    operands = [_labelled(x, term) for x, term in zip(promote(*arrays), terms.split(","))]
    sizes = _sizes(operands)
    out = _result_labels(result if arrow else None, operands)
    # As in PyTorch, dtypes may mix unless two operands meet in a matrix product.
    if any(sum(label in x.labels for x in operands) > 1 for label in sizes.keys() - set(out)):
        require_same_dtype(**{f"operand {i}": x for i, x in enumerate(arrays)})
    operands = [_without_repeats(operand).unstretched(sizes) for operand in operands]
    if len(operands) == 1:
        (only,) = operands
        dims = [dim for dim, label in enumerate(only.labels) if label not in out]
        kept = [label for label in only.labels if label in out]
        total = sums.sum(only.array, dims) if dims else only.array
        return permuted(total, [*map(kept.index, out)])
    for pair in _order(operands, out):
        b, a = (operands.pop(i) for i in sorted(pair, reverse=True))
        needed = {label for operand in operands for label in operand.labels} | set(out)
        labels = tuple(label for label in a.sizes | b.sizes if label in needed) if operands else out
        operands.append(Labelled(contract(a, b, labels), labels))
    return operands[0].array


def _equation_and_operands(args: Sequence[Any]) -> tuple[str, Sequence[Array]]:
    if len(args) < 2:
        raise ValueError("expected an equation and operands, or operands and their lists of ints")
    if isinstance(args[0], str):
        equation = args[0]
        arrays = args[1] if len(args) == 2 and isinstance(args[1], tuple) else args[1:]
    else:
        arrays = args[:-1:2]
        equation = ",".join(map(_term, args[1::2]))
        equation += f"->{_term(args[-1])}" if len(args) % 2 else ""
    if not all(isinstance(x, Array) for x in arrays):
        raise TypeError("every operand must be a tensor")
    return equation, arrays


def _term(sublist: Any) -> str:
    allowed = (..., *range(len(_LETTERS)))
    if not isinstance(sublist, tuple) or any(
        isinstance(item, Array) or item not in allowed for item in sublist
    ):
        raise ValueError(
            "without an equation, a list of ints from 0 to 51 must follow each operand"
        )
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


def _parse(term: str) -> tuple[Labels, bool, Labels]:
    """The labels before the ellipsis, whether there is one, and the labels after it."""
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term):
        raise ValueError(f"the term {term!r} must consist of letters and at most one '...'")
    before, dots, after = term.partition("...")
    return tuple(map(_LETTERS.index, before)), bool(dots), tuple(map(_LETTERS.index, after))


def _labelled(x: Array, term: str) -> Labelled:
    before, has_ellipsis, after = _parse(term)
    spare = x.ndim - len(before) - len(after)
    if spare < 0 or (spare and not has_ellipsis):
        raise ValueError(f"the term {term!r} does not fit an operand of shape {x.shape}")
    return Labelled(x, (*before, *range(-spare, 0), *after))


def _sizes(operands: Sequence[Labelled]) -> dict[int, int]:
    sizes = label_sizes(operands)
    for operand in operands:
        for label, size in zip(operand.labels, operand.array.shape):
            if size != operand.sizes[label] or size not in (1, sizes[label]):
                name = "..." if label < 0 else _LETTERS[label]
                shapes = [each.array.shape for each in operands]
                raise ValueError(f"{name!r} has different sizes in operands of shapes {shapes}")
    return sizes


def _result_labels(term: str | None, operands: Sequence[Labelled]) -> Labels:
    """Without a term: the ellipsis, then the letters that occur once, in alphabetical order."""
    uses = Counter(label for operand in operands for label in operand.labels)
    if term is None:
        return tuple(sorted(label for label in uses if label < 0 or uses[label] == 1))
    before, has_ellipsis, after = _parse(term)
    letters = before + after
    if len(set(letters)) < len(letters) or not uses.keys() >= set(letters):
        raise ValueError(f"the result {term!r} must use letters of the operands, each only once")
    return (*before, *sorted(label for label in uses if label < 0 and has_ellipsis), *after)


def _without_repeats(operand: Labelled) -> Labelled:
    """The diagonal along each label that occurs more than once."""
    labels = operand.labels
    for dim, label in enumerate(labels):
        if (first := labels.index(label)) < dim:
            rest = labels[:first] + labels[first + 1 : dim] + labels[dim + 1 :]
            found = diagonal(operand.array, 0, first, dim)
            return _without_repeats(Labelled(found, (*rest, label)))
    return operand


def _order(operands: Sequence[Labelled], out: Labels) -> Sequence[Sequence[int]]:
    """The pairs to contract. Each step removes its two operands and appends their result."""
    sizes = {k: _LIKELY_SIZE if is_symbolic(n) else n for k, n in label_sizes(operands).items()}
    symbols = {label: opt_einsum.get_symbol(i) for i, label in enumerate(sizes)}
    terms = [frozenset(map(symbols.__getitem__, operand.labels)) for operand in operands]
    lengths = {symbols[label]: size for label, size in sizes.items()}
    return opt_einsum.paths.auto(terms, frozenset(map(symbols.__getitem__, out)), lengths)
