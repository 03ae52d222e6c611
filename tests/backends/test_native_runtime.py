"""The runtime under the native loops: its cache, its threads, and when it stands aside."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from scipy.special import softmax

import fvjp
from fvjp._backends.cpu import native as registry
from fvjp._backends.native import softmax as loops
from fvjp._backends.native.runtime import Result, compiler, load, machine, native, store
from fvjp._backends.native.runtime.buffers import BufferType
from fvjp._backends.native.runtime.launch import Task, _type_of

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not machine.IS_SUPPORTED, reason="the loops are the CPU's"
)

X = np.random.default_rng(0).standard_normal((300, 500)).astype("float32")


def is_native(function, *args):
    return "custom_call @fvjp_" in jax.jit(function).lower(*args).as_text()


def test_large_calls_are_native_and_small_ones_and_exports_are_not():
    assert is_native(fvjp.softmax, X) and not is_native(fvjp.softmax, X[:2])
    assert "fvjp_" not in jax.export.export(jax.jit(fvjp.softmax))(X).mlir_module()


def test_a_long_product_keeps_small_terms_that_follow_a_large_one():
    """As in the gradient of a language model's head, where one logit's is −1."""
    a, b = np.full((12, 49152), 2.0**-26, "float32"), np.ones((49152, 64), "float32")
    a[:, 0] = 1
    assert is_native(fvjp.matmul, a, b)
    np.testing.assert_allclose(jax.jit(fvjp.matmul)(a, b), 1 + 49151 * 2.0**-26, 5e-6)


def test_a_loop_that_only_waits_for_a_mapped_array_runs_once():
    @native(y="n")
    def seven(task, y):
        y[0] = 7

    mapped = jax.jit(jax.vmap(lambda x: seven(Result((1,)), tasks=1, after=[x])))
    (call,) = [line for line in mapped.lower(X).as_text().splitlines() if "@fvjp_seven" in line]
    assert call.endswith("-> tensor<1xf32>")
    np.testing.assert_array_equal(mapped(X), np.full((len(X), 1), 7))


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(registry, "has_known_ffi", lambda: False), (machine, "IS_SUPPORTED", False)],
)
def test_an_unknown_interface_or_processor_gets_the_formulas(monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    assert not is_native(lambda x: fvjp.softmax(x), X)


def test_calls_from_several_threads_give_the_same_bits():
    def run(_):
        gradients = jax.grad(lambda x, w: (fvjp.layer_norm(x, 500, w) ** 3).sum(), (0, 1))
        return [np.asarray(g).tobytes() for _ in range(20) for g in gradients(X, X[0])]

    with ThreadPoolExecutor(6) as pool:
        assert len({bits for found in pool.map(run, range(6)) for bits in found}) == 2


def test_nested_vmaps_give_each_example_its_own_gradient():
    x, w = X.reshape(3, 2, 50, 500), X[:2]

    def gradient(x, w):
        return jax.grad(lambda w: (fvjp.layer_norm(x, 500, w) * x).sum())(w)

    each = jax.vmap(jax.vmap(gradient), (0, None))
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    assert is_native(each, x, w) and "while" not in jax.jit(each).lower(x, w).as_text()
    np.testing.assert_allclose(each(x, w), (normal * x).sum(2), 1e-5)


def test_a_norm_layer_stores_no_intermediate():
    def step(g, *args):
        y, pullback = jax.vjp(lambda x, w: fvjp.layer_norm(x, 500, w), *args)
        return y, pullback(g)

    memory = jax.jit(step).lower(X, X, X[0]).compile().memory_analysis()
    assert memory.temp_size_in_bytes < X.nbytes / 8


def test_a_loop_refuses_buffers_whose_dims_disagree():
    with pytest.raises(RuntimeError, match=r"_softmax got y of shape \(300, 499\)"):
        loops._softmax(jnp.asarray(X), Result((300, 499)), Result((500,)), tasks=1)


@native()
def pass_on(task, rows):
    """Each stage's two tasks write a row, each from what the other wrote in the stage before."""
    stage, own = divmod(task.number, 2)
    rows[stage, own] = rows[stage - 1, 1 - own] + 1 if stage else own


def test_a_stage_starts_when_the_last_has_ended():
    rows = jax.jit(lambda: pass_on(Result((50_000, 2), np.int32), tasks=100_000, stage=2))()
    stages = np.arange(50_000)[:, None]
    np.testing.assert_array_equal(rows, stages + (stages + np.arange(2)) % 2)


@native()
def overrun(task, x, y):
    store(y[task.number], 0, load(x[task.number + 1], 0))


@pytest.mark.native
@pytest.mark.parametrize("tasks", [1, 8])
def test_an_access_out_of_bounds_is_an_error(tasks):
    assert machine.CHECKS_BOUNDS
    with pytest.raises(jax.errors.JaxRuntimeError, match="overrun went out of bounds"):
        jax.jit(lambda x: overrun(x, Result(x.shape), tasks=tasks))(X[:tasks]).block_until_ready()


@pytest.mark.native
def test_what_a_checked_loop_leaves_unwritten_is_nan():
    y = jax.jit(lambda x: overrun(x, Result(x.shape), tasks=1))(X[:2, :16])
    np.testing.assert_array_equal(y, [X[1, :16], np.full(16, np.nan)])


@pytest.mark.native
@pytest.mark.skipif(machine.TILE_VECTORS > 1, reason="NEON's tiles are those of the AVX2 build")
def test_a_loop_compiles_for_neon():
    from fvjp._backends.native.products import Plan, _multiply

    sizes = [(3, "float32")] * 2 + [
        (1, "bfloat16"),
        (4, "bfloat16"),
        (2, "float32"),
        (3, "float32"),
        (2, "float32"),
    ]
    kinds = (
        _type_of(Task(0, 1)),
        *(BufferType(jnp.dtype(d), n) for n, d in sizes),
        _type_of(Plan(*[0] * 6)),
        _type_of(False),
    )
    module = compiler.module_of(_multiply.function, kinds, compiler.handler_of("multiply", kinds))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1")
    module.triple, module.data_layout = "aarch64-unknown-linux-gnu", str(arm.target_data)
    assert "fmla\tv" in arm.emit_assembly(module)


def test_a_damaged_entry_is_built_again_and_a_folder_that_cannot_be_written_is_no_error(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("FVJP_CACHE_DIR", str(tmp_path))
    assert compiler._cached("entry", lambda: b"first") == compiler._cached(
        "entry", lambda: b"second"
    )
    (path,) = tmp_path.glob("*/entry")
    path.write_bytes(path.read_bytes()[:-1])
    assert compiler._cached("entry", lambda: b"third") == b"third"
    monkeypatch.setenv("FVJP_CACHE_DIR", str(path))
    assert compiler._cached("entry", lambda: b"fourth") == b"fourth"


PROGRAM = """
import sys, jax, numpy as np, fvjp
assert "numba" not in sys.modules
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
from numba.core.event import install_recorder
with install_recorder("numba:run_pass") as passes:
    y = jax.jit(fvjp.softmax)(np.load(sys.argv[1]))
np.save(sys.argv[2], y)
print(bool(passes.buffer), any("cache_hits" in event for event in events))
"""


def test_a_second_process_compiles_nothing_and_gets_the_same_bits_on_one_core(tmp_path):
    np.save(tmp_path / "x.npy", X)
    caches = {"FVJP_CACHE_DIR": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    environment = os.environ | caches | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run(name, *prefix):
        command = [*prefix, sys.executable, "-c", PROGRAM, tmp_path / "x.npy", tmp_path / name]
        root = Path(__file__).parents[2]
        return subprocess.check_output(command, env=environment, cwd=root, text=True).split()

    on_one_core = (
        ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if sys.platform == "linux" else []
    )
    assert [run("a.npy"), run("b.npy", *on_one_core)] == [["True", "False"], ["False", "True"]]
    assert (tmp_path / "a.npy").read_bytes() == (tmp_path / "b.npy").read_bytes()
    np.testing.assert_allclose(np.load(tmp_path / "b.npy"), softmax(X.astype(float), 1), 2e-6)


@pytest.mark.huge
def test_the_end_of_an_array_of_over_two_gigabytes_is_reached():
    rows = 2**31 // X[0].nbytes + 300
    x = jnp.zeros((rows, 500)).at[-300:].set(X)
    np.testing.assert_allclose(fvjp.softmax(x, 1)[-300:], softmax(X.astype(float), 1), 2e-6)
    np.testing.assert_allclose(fvjp.linear(x, X[:20])[-300:], X @ X[:20].T, 1e-4, 1e-4)
    images = x.T[None, :, None]
    found = fvjp.conv2d(images, np.stack([X[:20], X[:20]], -1)[:, :, None], stride=2)
    pairs = np.asarray(x[-300 - rows % 2 :][:300]).reshape(150, 2, 500).sum(1)
    np.testing.assert_allclose(found[0, :, 0, -150:].T, pairs @ X[:20].T, 1e-4, 1e-4)
