"""The leaves of a model that are no weights, such as an activation or a dropout rate.

A setting is a function anywhere in a pytree, or any leaf of an Equinox module that is no array.
"""

import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
from jax.tree_util import KeyPath

from fvjp._core import is_inexact

Settings = tuple[tuple[KeyPath, Any], ...]
"""Each setting with its path. It is hashable, so `jit` can take it as part of a structure."""


def setting_paths(tree: Any) -> frozenset[KeyPath]:
    return _paths(tree, _is_no_array, _is_function)


def module_setting_paths(tree: Any) -> frozenset[KeyPath]:
    """The settings inside Equinox modules."""
    return _paths(tree, _is_no_array, lambda leaf: False)


def untrained_paths(tree: Any) -> frozenset[KeyPath]:
    """The settings, and a module's integer arrays, which Equinox too leaves out of a gradient."""
    return _paths(tree, lambda x: _is_no_array(x) or not is_inexact(x.dtype), _is_function)


def taken_out(tree: Any, paths: Collection[KeyPath]) -> tuple[Any, Settings]:
    """`tree` with `None` at the `paths`, and what was there."""
    if not paths:
        return tree, ()
    leaves, structure = jax.tree.flatten_with_path(tree)
    rest = jax.tree.unflatten(structure, [None if path in paths else x for path, x in leaves])
    return rest, tuple((path, leaf) for path, leaf in leaves if path in paths)


def put_back(tree: Any, taken: Settings) -> Any:
    if not taken:
        return tree
    return jax.tree.map_with_path(dict(taken).get, tree, is_leaf=lambda node: node is None)


def _paths(
    tree: Any, in_module: Callable[[Any], bool], elsewhere: Callable[[Any], bool]
) -> frozenset[KeyPath]:
    found = []
    for path, node in jax.tree.leaves_with_path(tree, is_leaf=_is_module):
        counts = in_module if _is_module(node) else elsewhere
        found += [path + rest for rest, leaf in jax.tree.leaves_with_path(node) if counts(leaf)]
    return frozenset(found)


def _is_module(node: Any) -> bool:
    equinox = sys.modules.get("equinox")
    return equinox is not None and isinstance(node, equinox.Module)


def _is_no_array(leaf: Any) -> bool:
    return not hasattr(leaf, "dtype")


def _is_function(leaf: Any) -> bool:
    """Not just any callable: a PyTorch module is one, and it holds weights."""
    return isinstance(leaf, partial) or (callable(leaf) and hasattr(leaf, "__name__"))
