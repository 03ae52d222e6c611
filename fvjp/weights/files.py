"""`save` and `load`."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from fvjp._tensor import Tensor
from fvjp.weights.leaves import Stored, restore, spans_processes, store
from fvjp.weights.names import filled, named_leaves
from fvjp.weights.outline import outline, rebuilt

FORMAT_VERSION = "1"

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
"""safetensors' own NumPy reader lacks the 8-bit floats."""


def save(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write a pytree of Tensors, arrays, keys and numbers, such as a `TrainState`, as safetensors.

    The file at `path` is replaced in one step, so it is whole whatever interrupts the save. Where
    arrays span several processes, all of them call this; the first writes, and the others wait.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes (tree, path), but path is a {type(path).__name__}")
    stored = {name: store(leaf, name) for name, leaf in named_leaves(tree).items()}
    if "__metadata__" in stored:
        raise ValueError("safetensors reserves the name '__metadata__': rename that leaf")
    metadata = {
        "format": "pt",  # The layouts are PyTorch's, and Hugging Face's loaders ask.
        "fvjp.version": FORMAT_VERSION,
        "fvjp.tree": json.dumps(outline(tree)),
        "fvjp.keys": json.dumps({name: x.key_impl for name, x in stored.items() if x.key_impl}),
    }
    is_shared = any(map(spans_processes, jax.tree.leaves(tree)))
    written = False
    try:
        if not is_shared or jax.process_index() == 0:
            _write({name: x.values for name, x in stored.items()}, metadata, Path(path).resolve())
            written = True
    finally:
        if is_shared:  # Also after a failure, or the others would wait for ever.
            written = bool(multihost_utils.broadcast_one_to_all(np.int32(written)))
    if not written:
        raise OSError(f"process 0 could not write {path}")


def _write(arrays: dict[str, np.ndarray[Any, Any]], metadata: dict[str, str], path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file, so a save cannot replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fvjp-save-", dir=path.parent) as folder:
        draft, fresh = Path(folder, "draft"), Path(folder, "fresh")
        try:
            save_file(arrays, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"could not write {path}: {error}") from None
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        fresh.touch()  # safetensors makes its files private, whatever the umask.
        shutil.copymode(path if path.exists() else fresh, draft)
        draft.replace(path)


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read a safetensors file. Nothing is unpickled.

    Args:
        like: a pytree to fill, such as a fresh `TrainState` or what `jax.eval_shape` makes of one.
            The result has its structure, dtypes and shardings, and names and shapes must match.
            Without it, fvjp's files give the dicts, lists and tuples that were saved, with a dict
            for any other container, and other files give a dict of Tensors.
    """
    stored, metadata = _read(Path(path))
    if like is not None:
        return filled(like, stored, str(path))
    if "fvjp.tree" in metadata:
        return rebuilt(json.loads(metadata["fvjp.tree"]), stored)
    return {name: Tensor(restore(x, name)) for name, x in stored.items()}


def _read(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    from safetensors import SafetensorError, deserialize

    content = path.read_bytes()
    try:
        entries = dict(deserialize(content))
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, damaged or not safetensors: {error}") from None
    # From the same bytes: opened again, the path could be a newer save.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    metadata = header.get("__metadata__") or {}
    version = metadata.get("fvjp.version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format version {version}, and this fvjp reads version {FORMAT_VERSION}: "
            "upgrade fvjp"
        )
    keys = json.loads(metadata.get("fvjp.keys", "{}"))
    stored = {}
    for name, entry in sorted(entries.items()):
        if entry["dtype"] not in _DTYPES:
            raise TypeError(f"{name!r} in {path} is {entry['dtype']}, which fvjp cannot read")
        values = np.frombuffer(entry["data"], jnp.dtype(_DTYPES[entry["dtype"]]))
        stored[name] = Stored(values.reshape(entry["shape"]), keys.get(name))
    return stored, metadata
