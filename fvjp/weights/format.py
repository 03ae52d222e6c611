"""One safetensors file, and what fvjp adds to it in the metadata."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import jax.numpy as jnp
import numpy as np

from fvjp.weights.leaves import Reader, Stored

VERSIONS = ("1", "2")
"""Version 2 adds complex128, which safetensors lacks. A file without any is written as 1."""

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
_LONGEST_HEADER = 100_000_000
"""In bytes, as in safetensors' own reader."""
_ALIGNMENT = 64
"""The CPU back end takes over memory that is aligned so, without a copy."""


class Contents(NamedTuple):
    readers: dict[str, Reader]
    metadata: dict[str, Any]


def write(stored: Mapping[str, Stored], outline: Any, path: Path) -> None:
    """Replace the file at `path` in one step."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays = {name: x.values for name, x in stored.items()}
    metadata = {
        "format": "pt",  # The layouts are PyTorch's, and Hugging Face's loaders ask.
        "fvjp.version": "1",
        "fvjp.tree": json.dumps(outline),
        "fvjp.keys": json.dumps({name: x.key_impl for name, x in stored.items() if x.key_impl}),
    }
    if paired := [name for name, x in arrays.items() if x.dtype == np.complex128]:
        metadata |= {"fvjp.version": "2", "fvjp.complex": json.dumps(paired)}
        arrays |= {name: arrays[name][..., None].view(np.float64) for name in paired}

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


class _Entry(NamedTuple):
    """Where a tensor is in its file."""

    start: int
    stop: int
    dtype: str
    shape: tuple[int, ...]


def contents(file: BinaryIO) -> Contents:
    """A reader for each tensor of an open file. A newer save to its path does not change them.

    safetensors' own NumPy reader lacks the 8-bit floats, and maps the file beside its copies.
    """
    try:
        entries, metadata = _header(file)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{file.name} is truncated, damaged or not safetensors: {error}") from None
    version = metadata.get("fvjp.version", "1")
    if version not in VERSIONS:
        raise ValueError(
            f"{file.name} is in format version {version}, and this fvjp reads up to version "
            f"{VERSIONS[-1]}: upgrade fvjp"
        )
    keys = json.loads(metadata.get("fvjp.keys", "{}"))
    paired = json.loads(metadata.get("fvjp.complex", "[]"))

    def read(name: str) -> Stored:
        values = _values(file, name, entries[name])
        is_paired = name in paired and values.dtype == np.float64 and values.shape[-1:] == (2,)
        return Stored(values.view(np.complex128)[..., 0] if is_paired else values, keys.get(name))

    return Contents({name: partial(read, name) for name in sorted(entries)}, metadata)


def _header(file: BinaryIO) -> tuple[dict[str, _Entry], dict[str, str]]:
    size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _LONGEST_HEADER):
        raise ValueError("it does not start with a whole header")
    header, end = json.loads(file.read(length)), 8 + length
    metadata = dict(header.pop("__metadata__", None) or {})
    entries = {}
    for name, item in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
        start, stop = (8 + length + offset for offset in item["data_offsets"])
        entry = entries[name] = _Entry(start, stop, item["dtype"], tuple(item["shape"]))
        if start != end or not _fills_its_bytes(entry):
            raise ValueError(f"the bytes of {name!r} are not where its shape needs them")
        end = stop
    if end != size:
        raise ValueError(f"it has {size} bytes, and its header describes {end}")
    return entries, metadata


def _fills_its_bytes(entry: _Entry) -> bool:
    if not all(type(n) is int and n >= 0 for n in (entry.stop - entry.start, *entry.shape)):
        return False
    if entry.dtype not in _DTYPES:
        return True  # Reading it names the dtype.
    itemsize = jnp.dtype(_DTYPES[entry.dtype]).itemsize
    return entry.stop - entry.start == math.prod(entry.shape) * itemsize


def _values(file: BinaryIO, name: str, entry: _Entry) -> np.ndarray[Any, Any]:
    if entry.dtype not in _DTYPES:
        raise TypeError(f"{name!r} in {file.name} is {entry.dtype}, which fvjp cannot read")
    size = entry.stop - entry.start
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
    file.seek(entry.start)
    if file.readinto(aligned) != size:  # type: ignore[attr-defined]
        raise ValueError(f"{file.name} was truncated while it was read")
    return aligned.view(jnp.dtype(_DTYPES[entry.dtype])).reshape(entry.shape)
