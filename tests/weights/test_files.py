import json
import os
import signal
import subprocess
import sys
from collections import OrderedDict
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import fvjp
from fvjp import Tensor
from tests.processes import run_two_processes

VERSION_1 = Path(__file__).with_name("version_1.safetensors")
OPTIMIZER = optax.adam(0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert type(a) is type(b) and getattr(a, "dtype", None) == getattr(b, "dtype", None)
        if "key" in str(getattr(a, "dtype", "")):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        assert np.shape(a) == np.shape(b) and np.asarray(a).tobytes() == np.asarray(b).tobytes()


def every_kind():
    return {
        "layers": [{"weight": fvjp.tensor([[1.5, -2.0]], dtype=fvjp.bfloat16), "bias": None}, {}],
        "pair": (jnp.array([np.nan, -0.0, np.inf], jnp.float32), jnp.zeros((0, 3), bool)),
        "by number": {7: jnp.array(3, jnp.int8), 10: jnp.array([0.5], jnp.float8_e4m3fn)},
        "ordered": OrderedDict(z=1, a=2),
        "keys": [jax.random.key(1), jax.random.key(2, impl="rbg")[None]],
        "host": np.arange(6.0).reshape(2, 3).T / 7,
        "numbers": (2**40, 0.1, True),
    }


def test_a_pytree_comes_back_with_or_without_an_example(path):
    fvjp.save(every_kind(), path)
    assert_identical(fvjp.load(path), every_kind())
    assert_identical(fvjp.load(path, like=every_kind()), every_kind())


def test_a_file_of_format_version_1_still_loads():
    assert_identical(fvjp.load(VERSION_1), every_kind())


def test_a_lone_tensor_is_a_pytree_too(path):
    fvjp.save(fvjp.tensor(2.5), path)
    assert_identical(fvjp.load(path), fvjp.tensor(2.5))


def fresh_state(sharding=None):
    weight = fvjp.tensor(np.linspace(-1, 1, 12).reshape(4, 3), fvjp.float32, sharding)
    return fvjp.TrainState.create({"weight": weight}, OPTIMIZER, jax.random.key(3))


@pytest.mark.parametrize("axis_type", [None, AxisType.Auto, AxisType.Explicit])
def test_training_resumes_bit_for_bit(path, axis_type):
    def loss(params, key):
        return fvjp.dropout(params["weight"], key=key).square().sum()

    sharding = axis_type and NamedSharding(jax.make_mesh((4,), ("x",), (axis_type,)), P("x", None))
    step = fvjp.train_step(loss, OPTIMIZER)
    state, _ = step(fresh_state(sharding))
    fvjp.save(state, path)
    for like in (fresh_state(sharding), state):
        resumed = fvjp.load(path, like=like)
        assert resumed.params["weight"].device == state.params["weight"].device
        assert_identical(step(step(resumed)[0]), step(step(state)[0]))


def test_a_state_loads_into_shapes_alone_or_as_a_dict(path):
    fvjp.save(fresh_state(), path)
    assert_identical(fvjp.load(path, like=jax.eval_shape(fresh_state)), fresh_state())
    assert_identical(fvjp.load(path)["params"], fresh_state().params)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.contrib.muon(0.1),
        optax.masked(OPTIMIZER, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)),
        optax.multi_transform(
            {1: OPTIMIZER, 2: OPTIMIZER}, lambda params: jax.tree.map(np.ndim, params)
        ),
        optax.sm3(0.1),
    ],
    ids=["muon", "masked", "multi_transform", "sm3"],
)
def test_a_state_whose_tensors_hold_placeholders_is_saved(path, optimizer):
    params = {"w": fvjp.tensor([[1.0, 2.0]]), "b": fvjp.tensor([3.0]), "left out": Tensor(None)}
    state = fvjp.TrainState.create(params, optimizer)
    counted = state.replace(opt_state=jax.tree.map(lambda x: x + 1, state.opt_state))
    fvjp.save(counted, path)
    assert_identical(fvjp.load(path, like=state), counted)
    assert_identical(fvjp.load(path)["params"], params | {"left out": None})


def test_an_equinox_model_is_saved_without_its_functions(path):
    eqx = pytest.importorskip("equinox")
    saved, other = (
        [eqx.nn.MLP(2, 2, 2, 1, key=jax.random.key(seed)), eqx.nn.Dropout(seed / 2)]
        for seed in (0, 1)
    )
    fvjp.save(saved, path)
    assert eqx.tree_equal(fvjp.load(path, like=other), saved)


def test_complex_numbers_come_back_and_only_complex128_needs_version_2(path):
    single = {"z": fvjp.tensor(np.complex64([1 + 2j, -0.0 - 3j]))}
    double = {"host": np.complex128([[0.1 + 0.2j, 1j]]).T, "none": np.zeros(0, complex), "n": 0.3j}
    for tree, version in ((single, "1"), (double, "2")):
        fvjp.save(tree, path)
        assert safe_open(path, "numpy").metadata()["fvjp.version"] == version
        assert_identical(fvjp.load(path), tree)
        assert_identical(fvjp.load(path, like=tree), tree)
    fvjp.save(single, path)
    assert fvjp.load(path, like={"z": np.zeros(2, complex)})["z"].tolist() == [1 + 2j, -3j]
    with pytest.raises(TypeError, match="'z' is complex64, but float64"):
        fvjp.load(path, like={"z": np.zeros(2)})


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    fvjp.save(1, "~/x")
    assert fvjp.load(Path("~/x")) == 1 and os.listdir() == ["home"]


@pytest.mark.parametrize("url", ["gs://bucket/x", Path("s3://bucket/x"), "file:///x"])
def test_a_url_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (partial(fvjp.save, 1), fvjp.load):
        with pytest.raises(ValueError, match="is a URL"):
            use(url)
    assert not os.listdir()


def test_a_tensor_that_another_program_added_is_not_dropped(path):
    def save_and_add(tree):
        fvjp.save(tree, path)
        metadata = safe_open(path, "numpy").metadata()
        save_file(load_file(path) | {"added": np.ones(1, "f")}, path, metadata)

    save_and_add({"a": [1]})
    assert_identical(fvjp.load(path), {"a": [1], "added": fvjp.tensor([1.0])})
    save_and_add([1])
    with pytest.raises(ValueError, match="holds 'added'"):
        fvjp.load(path)


@pytest.mark.parametrize(
    "entry",
    [
        {"shape": [3]},
        {"shape": [-1, -2]},
        {"shape": [2**60], "data_offsets": [0, 2**62]},
        {"data_offsets": [4, 12]},
        {"data_offsets": None},
    ],
    ids=str,
)
def test_a_header_that_does_not_describe_the_bytes_is_refused(path, entry):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + bytes(8))
    with pytest.raises(ValueError, match="damaged"):
        fvjp.load(path)


def test_pytorch_and_fvjp_open_each_others_files(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    dtypes = ["bfloat16", "float8_e5m2", "float16", "float64", "int64", "uint8", "bool"]
    save_file({name: torch.tensor([0, 1]).to(getattr(torch, name)) for name in dtypes}, path)
    loaded = fvjp.load(path)
    for name in dtypes:
        assert isinstance(loaded[name], Tensor) and loaded[name].tolist() == [0, 1]
        assert loaded[name].dtype == name.replace("64", "32")
    fvjp.save(every_kind(), path)
    assert load_file(path)["layers.0.weight"].tolist() == [[1.5, -2.0]]
    assert load_file(path)["host"].tolist() == every_kind()["host"].tolist()


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"w": jnp.zeros(2), "b": jnp.zeros(1)}, "lacks 'b'"),
        ({}, "unexpected 'w'"),
        ({"w": jnp.zeros((2, 1))}, r"'w' has shape \(2,\), but \(2, 1\)"),
        ({"w": jnp.zeros(2, jnp.bfloat16)}, "'w' is float32, but bfloat16"),
        ({"w": jnp.zeros(2, jnp.int32)}, "'w' is float32, but int32"),
        ({"w": jax.random.key(0)}, "'w' is an array, but a random key"),
    ],
)
def test_a_mismatch_is_named(path, like, message):
    fvjp.save({"w": jnp.ones(2)}, path)
    with pytest.raises((ValueError, TypeError), match=message):
        fvjp.load(path, like=like)


@pytest.mark.parametrize("values", [np.int64([1, -(2**31) - 1]), np.uint64([2**32]), [1.0, 1e39]])
def test_a_value_too_wide_for_jax_is_named(path, values):
    save_file({"wide": np.asarray(values)}, path)
    with pytest.raises(ValueError, match=r"'wide' holds .* does not fit .*jax_enable_x64"):
        fvjp.load(path)
    with jax.enable_x64():
        assert_array_equal(fvjp.load(path)["wide"], values)


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_truncated_file_is_named(path, length):
    path.write_bytes(VERSION_1.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"weights\.safetensors is truncated"):
        fvjp.load(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"fvjp.version": "3"}, "version 3"), ({"fvjp.tree": json.dumps({"array": "b"})}, "'b'")],
)
def test_metadata_that_cannot_be_followed_is_refused(path, metadata, message):
    save_file({"w": np.ones(1)}, path, metadata)
    with pytest.raises(ValueError, match=message):
        fvjp.load(path)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a.b": 1, "a": {"b": 2}}, r"both be named 'a\.b'"),
        ({"name": "text"}, "'name' is a str"),
        ({"forgot to call": {}.copy}, "'forgot to call' is a builtin_function"),
        ({"huge": 2**70}, "'huge'"),
        ({"__metadata__": 1}, "reserves"),
    ],
)
def test_what_cannot_be_stored_is_named_and_nothing_is_written(path, tree, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fvjp.save(tree, path)
    assert not list(path.parent.iterdir())


def test_only_a_regular_file_is_replaced(path):
    path.mkdir()
    with pytest.raises(OSError, match="not a regular file"):
        fvjp.save(1, path)


def test_numpy_scalars_and_0d_arrays_stay_what_they_are(path):
    tree = np.float64(0.1), np.array(0.1)
    fvjp.save(tree, path)
    assert_identical(fvjp.load(path, like=tree), tree)


def test_a_save_follows_a_link_and_keeps_permissions(path):
    link, plain = path.with_name("latest"), path.with_name("plain")
    plain.touch()
    link.symlink_to(path)
    fvjp.save(1, link)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    fvjp.save(2, link)
    assert fvjp.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


INTERRUPTED = """
import os, resource, signal, sys, numpy, fvjp
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    fvjp.save(numpy.zeros(10_000), sys.argv[1])
except OSError:
    print(*os.listdir(os.path.dirname(sys.argv[1])), flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Now the write that passes the limit is fatal.
fvjp.save(numpy.zeros(10_000), sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="limits the size of a process's files")
def test_a_full_disk_or_a_kill_leaves_the_previous_file_whole(path):
    fvjp.save({"epoch": 1}, path)
    command = [sys.executable, "-B", "-c", INTERRUPTED, path]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert child.stdout.split() == [path.name], child.stderr
    assert child.returncode == -signal.SIGXFSZ
    assert fvjp.load(path) == {"epoch": 1}


SPANNING = """
import sys, jax, numpy as np, pytest, fvjp
_, path, _, rank, _, address = sys.argv
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
by_rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("x",)), jax.P("x"))
values = np.arange(16, dtype=np.float32)
fvjp.save({"w": fvjp.tensor(values, device=by_rows)}, path)
loaded = fvjp.load(path, like={"w": jax.device_put(0 * values, by_rows)})["w"]
assert loaded.sharding == by_rows
assert all((shard.data == values[shard.index]).all() for shard in loaded.addressable_shards)
with pytest.raises(OSError):  # On both, though only one writes.
    fvjp.save(loaded, path + "/not a folder")
"""


def test_an_array_split_over_two_processes_is_saved_whole_and_loaded_split(path):
    run_two_processes("-c", SPANNING, str(path))
    assert_array_equal(fvjp.load(path)["w"], np.arange(16))
