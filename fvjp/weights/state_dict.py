"""To and from PyTorch's `state_dict`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fvjp._core import is_floating
from fvjp._tensor import Tensor
from fvjp.weights.leaves import Stored, restore, store
from fvjp.weights.names import filled, named_leaves, storable


def from_state_dict(state_dict: Mapping[str, Any], like: Any = None) -> Any:
    """A copy of a PyTorch `state_dict`, as a dict of Tensors under the same names.

    With `like` it fills that pytree, as `fvjp.load` does: `layers.0.weight` goes to
    `like["layers"][0]["weight"]`.
    """
    if not isinstance(state_dict, Mapping):
        found = type(state_dict).__name__
        raise TypeError(f"from_state_dict takes a dict such as module.state_dict(), not a {found}")

    def read(name: str) -> Stored:
        stored = store(state_dict[name], name)
        return stored._replace(values=stored.values.copy())

    if like is not None:
        return filled(like, {name: partial(read, name) for name in state_dict}, "the state_dict")
    return {name: Tensor(restore(read(name), name)) for name in state_dict}


def to_state_dict(tree: Any) -> dict[str, Any]:
    """A copy of a pytree's leaves as PyTorch tensors with dotted names. This imports PyTorch."""
    import torch

    def convert(values: np.ndarray[Any, Any]) -> Any:
        if is_floating(values.dtype) and values.itemsize < 4:
            # PyTorch takes neither bfloat16 nor float8 from NumPy. float32 holds them exactly.
            return torch.from_numpy(values.astype(np.float32)).to(getattr(torch, values.dtype.name))
        return torch.from_numpy(values.copy())

    leaves = named_leaves(storable(tree))
    return {name: convert(store(leaf, name).values) for name, leaf in leaves.items()}
