"""Gives a pytree's leaves dotted names, as in a `state_dict`, and fills a pytree from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey, keystr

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
    stored = {**_defaults(like), **stored}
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


def _defaults(like: Any) -> dict[str, Stored]:
    """Values for the fields that a class lists in `DEFAULTS_ON_LOAD`, which a file may lack."""

    def has_defaults(node: Any) -> bool:
        return hasattr(type(node), "DEFAULTS_ON_LOAD")

    return {
        name_of([*path, GetAttrKey(field)]): Stored(np.full(np.shape(getattr(node, field)), value))
        for path, node in jax.tree.leaves_with_path(like, is_leaf=has_defaults)
        if has_defaults(node)
        for field, value in node.DEFAULTS_ON_LOAD.items()
    }


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(map(repr, names[:_NAMES_SHOWN])), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
