"""Finds a checkpoint's files, from the path of one file, of an index of shards or of a folder."""

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path

from fvjp.weights.format import Contents, contents

_INDEX = ".safetensors.index.json"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
"""One slash, since `Path` drops the second. Two letters, since one is a drive of Windows."""
_SHARD = re.compile(r"-\d+-of-(?!0*1\.)\d+\.safetensors$")


def local_path(path: str | os.PathLike[str]) -> Path:
    if _URL.match(os.fspath(path)):
        raise ValueError(
            f"{os.fspath(path)} is a URL, and fvjp reads and writes only local files: "
            "copy the file with your storage's own tool, or mount the storage"
        )
    return Path(path).expanduser()


def opened(path: Path, files: ExitStack) -> Contents:
    """The checkpoint's tensors, which can be read until `files` is closed."""
    if path.is_dir():
        path = _checkpoint_in(path)
    if path.name.endswith(".index.json"):
        return _shards(path, files)
    return contents(files.enter_context(path.open("rb")))


def aliases(found: Contents) -> dict[str, str]:
    """For each tied weight that was left out, the name that was kept, as `save_model` notes it."""
    return {
        name: kept
        for name, kept in found.metadata.items()
        if isinstance(kept, str) and kept in found.readers and name not in found.readers
        if name != "format" and not name.startswith("fvjp.")
    }


def _checkpoint_in(folder: Path) -> Path:
    indices = sorted(folder.glob(f"[!.]*{_INDEX}"))
    files = sorted(folder.glob("[!.]*.safetensors"))
    if indices:  # A whole file of an index's own name is another save, and either may be stale.
        found = indices + [
            file
            for file in files
            if (index := file.with_suffix(_INDEX)) in indices
            and file.name not in _index(index)[0].values()
        ]
    elif shards := [file for file in files if _SHARD.search(file.name)]:
        raise FileNotFoundError(f"{folder} holds the shard {shards[0].name}, but no *{_INDEX}")
    else:
        found = files
    if not found:
        raise FileNotFoundError(f"{folder} holds no *.safetensors file and no *{_INDEX}")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise ValueError(f"{folder} holds several checkpoints, so give the path of one: {names}")
    return found[0]


def _index(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each tensor's file, and the metadata."""
    try:
        index = json.loads(path.read_bytes())  # From bytes, so that it takes a byte-order mark.
    except ValueError as error:
        raise ValueError(f"{path} is truncated, damaged or not JSON: {error}") from None
    match index:
        case {"weight_map": dict(homes)} if all(isinstance(x, str) for x in homes.values()):
            metadata = index.get("metadata")
            return homes, metadata if isinstance(metadata, dict) else {}
    raise ValueError(f'{path} is no index of shards: it lacks a "weight_map" from names to files')


def _shards(index: Path, files: ExitStack) -> Contents:
    homes, metadata = _index(index)
    shards = {}
    for home in sorted(set(homes.values())):
        if Path(home).is_absolute() or ".." in Path(home).parts:
            raise ValueError(f"{index} names the shard {home!r}, which is outside its folder")
        shards[home] = contents(files.enter_context((index.parent / home).open("rb")))
        metadata = shards[home].metadata | metadata
    metadata.pop("fvjp.tree", None)  # It would describe one shard.

    # A tensor that the index forgot is kept. Where two shards hold one name, the index decides.
    readers = {name: read for shard in shards.values() for name, read in shard.readers.items()}
    tied = aliases(Contents(readers, metadata))
    for name, home in homes.items():
        if name in shards[home].readers:
            readers[name] = shards[home].readers[name]
        elif name not in tied:
            raise ValueError(f"{index} puts {name!r} in {home}, which does not hold it")
    return Contents(dict(sorted(readers.items())), metadata)
