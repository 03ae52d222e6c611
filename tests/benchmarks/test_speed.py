"""The speed benchmark's own logic. Nothing here depends on how long anything takes."""

import re
import shutil
from dataclasses import replace

import jax
import pytest

pytest.importorskip("torch")

from benchmarks import machine, page
from benchmarks.ops import CASES
from benchmarks.runs import WrongResult, checked_runs
from benchmarks.steps import STEPS
from benchmarks.tables import tables
from benchmarks.targets import verdicts

EVERY = CASES | STEPS


def tiny(name):
    return EVERY[name].at(EVERY[name].tiny)


@pytest.mark.parametrize("name", EVERY)
def test_the_three_versions_agree(name):
    runs, _ = checked_runs(tiny(name), "float32")
    assert runs.keys() == {"fvjp", "jax"}


@pytest.mark.parametrize(
    ("library", "dtype", "spoil"),
    [
        ("fvjp", "float32", lambda y: 1.001 * y),
        ("fvjp", "float32", lambda y: y * float("nan")),
        ("jax", "float32", jax.lax.stop_gradient),
        ("fvjp", "bfloat16", lambda y: 1.1 * y),
    ],
)
def test_a_wrong_version_is_not_timed(library, dtype, spoil):
    workload = tiny("silu")
    checked_runs(workload, dtype)
    version = getattr(workload, library)
    spoiled = replace(version, function=lambda x: spoil(version.function(x)))
    with pytest.raises(WrongResult, match=library):
        checked_runs(replace(workload, **{library: spoiled}), dtype)


def test_saved_bytes_are_what_the_backward_pass_reads():
    workload = tiny("linear")
    x, weight, bias = workload.fvjp.varied
    runs, pytorch = checked_runs(workload, "float32")
    assert runs["fvjp"].saved_bytes() == runs["jax"].saved_bytes() == x.nbytes + weight.nbytes
    assert pytorch.saved_bytes == x.nbytes + weight.nbytes
    result = 4 * len(x) * len(weight)
    assert runs["fvjp"].least_bytes_moved() == 2 * (x.nbytes + weight.nbytes + bias.nbytes + result)


def row(size, ours, in_jax, in_torch):
    return {
        "size": size,
        "seconds": {"fvjp": ours, "jax": in_jax, "torch": in_torch},
        "compile": {"fvjp": 3, "jax": 1},
        "temporary": {"fvjp": 1e6, "jax": 2e6},
        "saved": {"fvjp": 1e6, "jax": 2e6, "torch": 3e6},
        "floor": {"products": 0.1, "memory": 0.5},
    }


def test_verdicts_follow_the_figures():
    figures = {"gelu": [row("a", 1, 2, 4), row("b", 1, 8, 0.25)], "resnet18": [row("c", 2, 3, 1)]}
    assert [cells[1:] for cells in verdicts(figures).rows] == [
        ["≥ 1.3×", "1.50×", "met"],
        ["≥ 1×", "0.50×", "**missed**"],
        ["≤ 0.7×", "0.50×", "met"],
        ["≤ 2×", "3.00×", "**missed**"],
        ["≥ 2.5×", "4.00×", "met"],
        ["≥ 0.9×", "2.00×", "met"],
        ["≥ 1.2×", "1.00×", "**missed**"],
        ["≥ 0.5×", "0.25×", "**missed**"],
    ]


def test_measuring_one_case_again_keeps_the_others_and_the_prose(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "limits", lambda dtype: machine.Limits(1e11, 1e10))
    monkeypatch.setattr(page, "MAIN", f"{jax.default_backend()}-float32")
    (tmp_path / "docs").mkdir()
    doc = shutil.copy(page.ROOT / "docs" / "speed.md", tmp_path / "docs" / "speed.md")
    before = doc.read_text("utf-8")
    page.store({"gelu": [row("old", 1, 2, 4)], "silu": [row("kept", 1, 2, 4)]}, "float32", tmp_path)
    page.store({"gelu": [row("new", 1, 5, 4)]}, "float32", tmp_path)
    page.store({"gelu": [row("half", 1, 7, 4)]}, "bfloat16", tmp_path)
    page.rewrite(tmp_path)

    after = doc.read_text("utf-8")
    assert (
        tables({"gelu": [row("new", 1, 5, 4)], "silu": [row("kept", 1, 2, 4)]})["ops"].markdown()
        in after
    )
    assert "| gelu | half | 1000 / 7000 / 4000 | 7.00× | 4.00× | 2.0× memory |" in after
    assert (tmp_path / "docs" / "speed.png").exists()
    generated = re.compile(r"<!-- \w+ -->.*?<!-- end -->", re.DOTALL)
    assert generated.split(after) == generated.split(before)
