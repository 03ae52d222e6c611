"""Checkpoints as other programs save them: sharded, in folders, with tied weights."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import fvjp

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))


def write_index(folder, homes, encoding="utf-8"):
    text = json.dumps({"metadata": {"total_size": 8}, "weight_map": homes}, indent=2)
    (folder / INDEX).write_text(text, encoding, newline="\r\n")


@pytest.fixture
def folder(tmp_path):
    save_file({"a": np.float32([1])}, tmp_path / FIRST, {"format": "pt"})
    save_file({"b": np.float32([2])}, tmp_path / SECOND, {"tied": "b"})
    write_index(tmp_path, {"a": FIRST, "b": SECOND}, "utf-8-sig")
    return tmp_path


def numbers(weights):
    return {name: x.item() for name, x in weights.items()}


@pytest.mark.parametrize("name", ["", INDEX])
def test_shards_open_by_their_index_or_their_folder(folder, name):
    assert numbers(fvjp.load(folder / name)) == {"a": 1, "b": 2, "tied": 2}
    like = dict.fromkeys(["a", "tied"], np.zeros(1))
    assert numbers(fvjp.load(folder / name, like=like)) == {"a": 1, "tied": 2}


def test_a_folder_of_links_opens_as_hugging_faces_cache_has_them(folder):
    (folder / "snapshot").mkdir()
    for i, name in enumerate([INDEX, FIRST, SECOND]):
        (folder / "snapshot" / name).symlink_to((folder / name).rename(folder / f"blob{i}"))
    assert fvjp.load(folder / "snapshot").keys() == {"a", "b", "tied"}


def test_a_folder_with_one_file_opens_and_an_empty_one_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no"):
        fvjp.load(tmp_path)
    fvjp.save([1], tmp_path / "model.safetensors")
    assert fvjp.load(tmp_path) == [1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: (at / SECOND).unlink(), SECOND),
        (lambda at: (at / SECOND).write_bytes(b"version"), f"{SECOND} is truncated"),
        (lambda at: (at / INDEX).unlink(), "holds the shard"),
        (lambda at: (at / INDEX).write_text("{"), "not JSON"),
        (lambda at: (at / INDEX).write_text("[]"), "weight_map"),
        (lambda at: write_index(at, {"a": SECOND}), "puts 'a' in"),
        (lambda at: write_index(at, {"a": f"../{at.name}/{FIRST}"}), "outside its folder"),
        (lambda at: fvjp.save(1, at / "model.safetensors"), "several checkpoints"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(folder, spoil, message):
    spoil(folder)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        fvjp.load(folder)


def test_tied_weights_come_back_under_every_name(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_model

    module = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    module[1].weight = module[0].weight
    save_model(module, tmp_path / "tied", {"note": "text"})
    loaded = fvjp.load(tmp_path / "tied")
    torch.testing.assert_close(fvjp.to_state_dict(loaded), dict(module.state_dict()))
    for names in (["0.weight"], ["1.weight"], loaded):
        like = {name: loaded[name] * 0 for name in names}
        for weight in fvjp.load(tmp_path / "tied", like=like).values():
            assert weight.tolist() == module[0].weight.tolist()


PEAK = """
import re, sys, jax, fvjp
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
jax.numpy.array([1.0]).block_until_ready()
before = peak()
like = dict.fromkeys(fvjp.load(sys.argv[1]), jax.ShapeDtypeStruct((2**21,), "float32"))
fvjp.load(sys.argv[1], like=like)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_loading_takes_little_more_memory_than_the_weights(tmp_path):
    path = tmp_path / "large"
    save_file({str(i): np.ones(2**21, "f") for i in range(24)}, path)
    grown = subprocess.check_output([sys.executable, "-c", PEAK, path], timeout=300)
    assert 0.8 < int(grown) / path.stat().st_size < 1.3
    path.unlink()
