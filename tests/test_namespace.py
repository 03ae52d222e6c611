"""What users and their tools see: the names, the types and the reference."""

import inspect
import re
import subprocess
import sys
from operator import attrgetter

import jax
import pytest

import fvjp
from fvjp._core import OPS, op
from fvjp._core.registry import DECLARATIONS
from tests.oracles import torch
from tools.generate import FILES, ROOT


def test_every_op_is_a_function_and_is_a_method_wherever_pytorch_has_that_method():
    for name, declared in DECLARATIONS.items():
        if not name.startswith("Tensor."):
            assert attrgetter(name)(fvjp) is declared.function
        if hasattr(torch.Tensor, name.removeprefix("Tensor.")):
            assert hasattr(fvjp.Tensor, name.removeprefix("Tensor.")), name


@pytest.mark.parametrize("options", [{"name": "abs"}, {"name": "new", "aliases": ["abs"]}])
def test_a_second_op_of_one_name_is_an_error(options):
    def second(input: jax.Array) -> jax.Array:
        return input

    with pytest.raises(ValueError, match="already an op named abs"):
        op(**options)(second)
    assert OPS["abs"] is fvjp.abs and "new" not in OPS


def test_formulas_name_no_device_and_steer_no_compiler():
    words = r"\b(cpu|gpu|cuda|tpu|optimization_barrier|platform_dependent|xla_metadata|unroll=)"
    files = list((ROOT / "fvjp" / "_ops").rglob("*.py"))
    assert len(files) > 50
    assert not [path.name for path in files if re.search(words, path.read_text("utf-8"), re.I)]


def test_only_one_folder_leans_on_jaxs_internals_or_version():
    internals = r"jax\.(_src|core|extend|interpreters)\b|__version_info__"
    files = [path for path in (ROOT / "fvjp").rglob("*.py") if "_jax" not in path.parts]
    assert not [path.name for path in files if re.search(internals, path.read_text("utf-8"))]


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
    assert_type(fvjp.ones(2, 3).transpose(0, 1), Tensor)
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
