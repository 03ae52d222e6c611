"""Gives a pytree's leaves dotted names, as in a `state_dict`, and fills a pytree from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.tree_util import keystr

from fvjp._core import Box
from fvjp.weights.leaves import Stored, restore_like

_NAMES_SHOWN = 8
"""Enough to show a pattern, such as a prefix, where a whole model's names are wrong."""


def is_box(node: Any) -> bool:
    return isinstance(node, Box)


def name_of(path: Sequence[Any]) -> str:
    """`layers.0.weight`, or `value` for a pytree that is a single leaf."""
    return keystr(tuple(path), simple=True, separator=".") if path else "value"


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves by name, in JAX's order. A Tensor counts as a leaf."""
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_box):
        name = name_of(path)
        if name in named:
            raise ValueError(f"two leaves would both be named {name!r}: rename one")
        named[name] = leaf
    return named


def filled(like: Any, stored: Mapping[str, Stored], source: str) -> Any:
    """`like`, with each leaf replaced by the stored value of its name."""
    wanted = named_leaves(like)
    problems = [
        f"{kind} {_listed(names)}"
        for kind, names in (
            ("lacks", [name for name in wanted if name not in stored]),
            ("has the unexpected", [name for name in stored if name not in wanted]),
        )
        if names
    ]
    if problems:
        raise ValueError(f"{source} {', and '.join(problems)}")
    leaves = [restore_like(stored[name], leaf, name) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like, is_leaf=is_box), leaves)


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(map(repr, names[:_NAMES_SHOWN])), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
