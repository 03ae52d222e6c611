"""A pytree's structure as JSON, so that a file can be loaded without an example of it.

A node is `null`, or an object with one entry: "dict" or "ordered" with `[key, node]` pairs,
"list" or "tuple" with nodes, or a leaf's kind with its name, as in `{"tensor": "0.weight"}`. No
class is recorded, so loading runs no code: any other container comes back as a dict of its fields.
"""

from collections import OrderedDict
from typing import Any

import jax
import numpy as np

from fvjp._tensor import Tensor
from fvjp.weights.leaves import Reader, restore
from fvjp.weights.names import is_box, name_of


def outline(tree: Any, path: tuple[Any, ...] = ()) -> Any:
    if tree is None or (isinstance(tree, Tensor) and not jax.tree.leaves(tree)):
        return None
    if is_box(tree) or jax.tree_util.all_leaves([tree]):
        return {_kind(tree): name_of(path)}
    children = {
        key: outline(child, (*path, key))
        for (key,), child in jax.tree.leaves_with_path(tree, lambda at, _: bool(at), True)
    }
    if type(tree) in (list, tuple):
        return {type(tree).__name__: list(children.values())}
    kind = "ordered" if isinstance(tree, OrderedDict) else "dict"
    return {kind: [[_plain_key(key), child] for key, child in children.items()]}


def _kind(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray | np.generic):
        return "numpy"
    if isinstance(leaf, int | float | complex):
        return "number"
    return "array" if isinstance(leaf, jax.Array) else "tensor"


def _plain_key(entry: Any) -> str | int:
    is_int = isinstance(entry, jax.tree_util.DictKey) and isinstance(entry.key, int)
    return entry.key if is_int else name_of([entry])


def rebuilt(node: Any, unread: dict[str, Reader]) -> Any:
    """The pytree of an outline. Each tensor that it names is taken out of `unread`."""
    match node:
        case None:
            return None
        case {"dict": children}:
            return {key: rebuilt(child, unread) for key, child in children}
        case {"ordered": children}:
            return OrderedDict(rebuilt({"dict": children}, unread))
        case {"list": children}:
            return [rebuilt(child, unread) for child in children]
        case {"tuple": children}:
            return tuple(rebuilt(child, unread) for child in children)
        case {"tensor": name} if name in unread:
            return Tensor(restore(unread.pop(name)(), name))
        case {"array": name} if name in unread:
            return restore(unread.pop(name)(), name)
        case {"numpy": name} if name in unread:
            return unread.pop(name)().values
        case {"number": name} if name in unread:
            return unread.pop(name)().values.item()
    raise ValueError(f"the file's metadata describes {node}, which the file does not hold")
