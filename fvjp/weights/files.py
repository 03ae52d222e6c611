"""`save` and `load`."""

import json
import os
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fvjp._tensor import Tensor
from fvjp.weights.checkpoints import aliases, local_path, opened
from fvjp.weights.format import write
from fvjp.weights.leaves import restore, spans_processes, store
from fvjp.weights.names import filled, listed, named_leaves, storable
from fvjp.weights.outline import outline, rebuilt


def save(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write a pytree of Tensors, arrays, keys and numbers, such as a `TrainState`, as safetensors.

    The file at `path` is replaced in one step, so it is whole whatever interrupts the save. Where
    arrays span several processes, all of them call this; the first writes, and the others wait.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes (tree, path), but path is a {type(path).__name__}")
    path, tree = local_path(path), storable(tree)
    stored = {name: store(leaf, name) for name, leaf in named_leaves(tree).items()}
    if "__metadata__" in stored:
        raise ValueError("safetensors reserves the name '__metadata__': rename that leaf")
    is_shared = any(map(spans_processes, jax.tree.leaves(tree)))
    written = False
    try:
        if not is_shared or jax.process_index() == 0:
            write(stored, outline(tree), path.resolve())
            written = True
    finally:
        if is_shared:  # Also after a failure, or the others would wait for ever.
            written = bool(multihost_utils.broadcast_one_to_all(np.int32(written)))
    if not written:
        raise OSError(f"process 0 could not write {path}")


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read safetensors, a tensor at a time. Nothing is unpickled.

    Args:
        path: a file, the `*.safetensors.index.json` of a sharded checkpoint, or a folder that
            holds one of either.
        like: a pytree to fill, such as a fresh `TrainState` or what `jax.eval_shape` makes of one.
            The result has its structure, dtypes and shardings, and names and shapes must match.
            Without it, fvjp's files give the dicts, lists and tuples that were saved, with a dict
            for any other container, and other files give a dict of Tensors.
    """
    with ExitStack() as files:
        found = opened(local_path(path), files)
        tied, unread = aliases(found), dict(found.readers)
        if like is not None:
            return filled(like, found.readers, str(path), tied)
        tree = {}
        if "fvjp.tree" in found.metadata:
            tree = rebuilt(json.loads(found.metadata["fvjp.tree"]), unread)
        # Another program may have added tensors, and kept fvjp's metadata as it was.
        added = {name: Tensor(restore(read(), name)) for name, read in unread.items()}
        for name, kept in tied.items():
            added[name] = (
                added[kept] if kept in added else Tensor(restore(found.readers[kept](), kept))
            )
    if not added:
        return tree
    if not isinstance(tree, dict) or tree.keys() & added:
        raise ValueError(
            f"{path} holds {listed([*added])}, for which the structure in its metadata has no "
            "place: pass like= with a leaf for every name"
        )
    return tree | added
