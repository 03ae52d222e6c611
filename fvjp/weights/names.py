"""Gives a pytree's leaves dotted names, as in a `state_dict`, and fills a pytree from them."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey, keystr

from fvjp._core import Box
from fvjp._transforms.settings import module_setting_paths, put_back, taken_out
from fvjp.weights.leaves import Reader, Stored, restore_like

_NAMES_SHOWN = 8
"""Enough to show a pattern, such as a prefix, where a whole model's names are wrong."""


def is_box(node: Any) -> bool:
    """Whether `node` is a Tensor of an array. optax and Equinox also put placeholders in one."""
    return isinstance(node, Box) and jax.tree_util.all_leaves([node.data])


def storable(tree: Any) -> Any:
    """`tree` without the settings of its Equinox modules that are code, such as activations."""
    _, settings = taken_out(tree, module_setting_paths(tree))
    return taken_out(tree, {path for path, x in settings if not isinstance(x, Number)})[0]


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


def filled(
    like: Any, readers: Mapping[str, Reader], source: str, aliases: Mapping[str, str] | None = None
) -> Any:
    """`like`, with each leaf replaced by the stored value of its name or its alias."""
    readers, aliases = {**_defaults(like), **readers}, aliases or {}
    absent = {path for path in module_setting_paths(like) if name_of(path) not in readers}
    like, settings = taken_out(like, absent)
    wanted = named_leaves(like)
    homes = {name: aliases.get(name, name) for name in wanted}
    used = set(homes.values())
    problems = [
        f"{kind} {listed(names)}"
        for kind, names in (
            ("lacks", [name for name in wanted if homes[name] not in readers]),
            ("has the unexpected", [name for name in readers if name not in used]),
        )
        if names
    ]
    if problems:
        raise ValueError(f"{source} {', and '.join(problems)}")
    leaves = [restore_like(readers[homes[name]](), leaf, name) for name, leaf in wanted.items()]
    return put_back(jax.tree.unflatten(jax.tree.structure(like, is_leaf=is_box), leaves), settings)


def _defaults(like: Any) -> dict[str, Reader]:
    """Values for the fields that a class lists in `DEFAULTS_ON_LOAD`, which a file may lack."""

    def has_defaults(node: Any) -> bool:
        return hasattr(type(node), "DEFAULTS_ON_LOAD")

    return {
        name_of([*path, GetAttrKey(field)]): partial(Stored, np.full(np.shape(leaf), value))
        for path, node in jax.tree.leaves_with_path(like, is_leaf=has_defaults)
        if has_defaults(node)
        for field, value in node.DEFAULTS_ON_LOAD.items()
        for leaf in jax.tree.leaves(getattr(node, field))
    }


def listed(names: list[str]) -> str:
    shown, more = ", ".join(map(repr, names[:_NAMES_SHOWN])), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
