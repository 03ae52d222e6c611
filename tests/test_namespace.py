"""What users and their tools see: the names, the types and the reference."""

import importlib
import inspect
import pkgutil
import subprocess
import sys

import pytest

import fvjp
from fvjp._core import OPS
from tools.generate import FILES, ROOT

METHODS_ONLY = {"T", "mT", "__getitem__", "view", "expand", "repeat", "contiguous"}
METHODS_ONLY |= {"view_as", "expand_as", "reshape_as", "type_as"}
FUNCTIONS_ONLY = {"cat", "stack", "einsum", "meshgrid"}
FUNCTIONS_ONLY |= {"zeros", "ones", "full", "arange", "linspace", "eye"}


def test_every_op_is_a_function_and_a_method_unless_it_can_only_be_one():
    for package in (fvjp._ops, fvjp._nn):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    assert {name for name, op in OPS.items() if vars(fvjp).get(name) is not op} == METHODS_ONLY
    assert {name for name in OPS if not hasattr(fvjp.Tensor, name)} == FUNCTIONS_ONLY


def test_every_op_documents_its_gradient():
    documents = {name: inspect.getdoc(op) or "" for name, op in OPS.items()}
    assert not [n for n, text in documents.items() if not ("Backward" in text or "No grad" in text)]


@pytest.mark.parametrize("name", FILES)
def test_generated_files_are_current(name):
    is_current = (ROOT / name).read_text(encoding="utf-8") == FILES[name]()
    assert is_current, "run `python -m tools.generate`"


def test_importing_fvjp_leaves_the_heavy_libraries_alone():
    program = "import sys, fvjp; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert not {"optax", "safetensors", "torch", "matplotlib", "rich"} & set(loaded)


USER_PROGRAM = """
from typing import assert_type

import jax
import numpy as np

import fvjp
from fvjp import Tensor

def use(x: Tensor, a: jax.Array, n: np.ndarray[tuple[int], np.dtype[np.float32]]) -> None:
    assert_type(fvjp.conv2d(x, a, padding="same").relu().view(2, -1).T[0], Tensor)
    assert_type(fvjp.add(n, 1.0), jax.Array)
    assert_type(fvjp.cat([a, x], dim=1), Tensor)
    assert_type((1 - x) @ a / 2 > 0, Tensor)
    assert_type(x.max(), Tensor)
    assert_type(x.max(1).indices, Tensor)
    assert_type(fvjp.topk(a, 2).values, jax.Array)
    assert_type(fvjp.max_pool2d(x, 2), Tensor)
    assert_type(x.max_pool2d(2, return_indices=True), tuple[Tensor, Tensor])
    assert_type(fvjp.batch_norm(x, a, a, training=True), tuple[Tensor, Tensor, Tensor])
    assert_type(fvjp.where(x > 0, a, 0.0), Tensor)
    assert_type(x.to(fvjp.bfloat16).float().size(0), int)
    assert_type(fvjp.init.linear(a, 2, 3)["weight"], Tensor)

    # With --strict, an ignore that silences nothing is an error.
    x.sum(dims=1)  # type: ignore[call-arg]
    x.gelu(approximate="fast")  # type: ignore[arg-type]
    x.add_(1)  # type: ignore[attr-defined]
    fvjp.softmax(x, "last")  # type: ignore[call-overload]
    fvjp.no_grad()  # type: ignore[attr-defined]
"""


def test_a_type_checker_sees_real_signatures_and_result_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER_PROGRAM)
    options = "--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "user.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
