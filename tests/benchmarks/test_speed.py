"""The speed benchmark's own logic. Nothing here depends on how long anything takes."""

import os
import re
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

pytest.importorskip("torch")

from benchmarks import __main__ as command
from benchmarks import catalogue, load, steps
from benchmarks.agreement import WrongResult, checked_runs
from benchmarks.jobs import Failure
from benchmarks.models.transformers import TINY, bert
from benchmarks.ops.calls import with_options, workload
from benchmarks.report import page, summary
from benchmarks.worker import KEEP_PAGES, Worker
from tests.shares import one_in

CASES = catalogue.cases()
RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 9), np.float32)


def uncompiled(workload):
    return [name for name in workload.contestants if name != "compiled"]


@pytest.mark.parametrize(
    "name", one_in(4, [n for n in CASES if CASES[n].group != "batch_1"], "speed")
)
def test_the_contestants_agree_at_a_tiny_size(name):
    tiny = CASES[name].at("tiny")
    assert tiny.tolerance <= 1e-3
    assert len(checked_runs(tiny, "float32", uncompiled(tiny))) >= 2


def test_a_step_with_dropout_runs_in_bfloat16_and_runs_again():
    model = steps.training(bert(RNG, 8, 7, TINY))
    for run in checked_runs(model, "bfloat16", uncompiled(model)).values():
        assert np.isfinite(run.results[0])
        run.call()


@pytest.mark.parametrize(
    ("library", "dtype", "spoil"),
    [
        ("fvjp", "float32", lambda y: 1.001 * y),
        ("fvjp", "float32", lambda y: y * float("nan")),
        ("jax", "float32", jax.lax.stop_gradient),
        ("fvjp", "bfloat16", lambda y: 1.1 * y),
    ],
)
def test_a_wrong_contestant_is_not_timed(library, dtype, spoil):
    sound = workload("", "silu", with_options(), jax.nn.silu, (X,))
    checked_runs(sound, dtype, ["fvjp", "jax"])
    wrong = workload("", "silu", with_options(), lambda x: spoil(jax.nn.silu(x)), (X,))
    spoiled = replace(sound, contestants={**sound.contestants, library: wrong.contestants["jax"]})
    with pytest.raises(WrongResult, match=library):
        checked_runs(spoiled, dtype, ["fvjp", "jax"])


def test_saved_and_moved_bytes_are_those_of_the_formula():
    linear = CASES["linear"].at("tiny")
    x, weight, bias, y = 5 * 9, 4 * 9, 4, 5 * 4
    runs = checked_runs(linear, "float32", uncompiled(linear))
    assert {run.costs["saved"] for run in runs.values()} == {4 * (x + weight)}
    assert linear.elements_moved == 2 * (x + weight + bias + y)


def test_a_steps_products_are_counted_as_pytorch_counts_them():
    from torch.utils.flop_counter import FlopCounterMode

    for name in ("resnet18", "digits_inference"):
        tiny = CASES[name].at("tiny")
        with FlopCounterMode(display=False) as counter:
            tiny.contestants["eager"]("float32")
        assert tiny.flops == counter.get_total_flops()


def test_cases_are_selected_by_name_start_group_or_file():
    assert catalogue.named("resnet18") == ["resnet18"]
    assert catalogue.named("max_pool2d_") == ["max_pool2d_3/2", "max_pool2d_2/2"]
    assert {"vit", "lstm"} < {*catalogue.named("training")}
    assert "layer_norm" in catalogue.named("norms")
    with pytest.raises(Failure, match="no case resnet19"):
        catalogue.named("resnet19")
    assert [job.size for job in catalogue.plan(["vit"], [], ["float32"], "default")] == ["large"]
    assert len(catalogue.plan(["vit", "gelu"], ["small", "2"], command.DTYPES, "kept")) == 4


@pytest.mark.parametrize("allocator", ["kept", "default"])
def test_the_measuring_process_alone_gets_its_allocator(allocator, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "7")
    with Worker(allocator) as worker:
        found = {name: worker("os:getenv", name) for name in KEEP_PAGES}
    assert found == (KEEP_PAGES if allocator == "kept" else dict.fromkeys(KEEP_PAGES))
    assert os.environ["MALLOC_MMAP_MAX_"] == "7"


def test_a_process_that_dies_costs_one_job():
    with Worker("kept") as worker:
        with pytest.raises(Failure, match="died"):
            worker("os:_exit", 1)
        assert worker("os:getenv", "MALLOC_MMAP_MAX_") == "0"


def test_a_disturbed_timing_is_taken_again_and_a_busy_machine_refused(monkeypatch):
    others = iter([0, 100, 100, 100, 100, 200])
    monkeypatch.setattr(load, "_others_seconds", lambda: next(others))
    assert load.undisturbed(iter("ab").__next__, attempts=2) == "b"
    with pytest.raises(load.Busy, match="--busy"):
        load.undisturbed(lambda: None)


@pytest.mark.parametrize("trial", [["--busy"], ["--size", "tiny"], ["--peers", "jax"]])
def test_a_trial_is_never_stored(trial):
    with pytest.raises(SystemExit):
        command.parse(["--write", *trial])


def test_the_command_prints_the_means(capsys):
    command.main(
        [
            "silu",
            "--size",
            "tiny",
            "--dtype",
            "float32",
            "--peers",
            "eager",
            "--turns",
            "1",
            "--busy",
        ]
    )
    assert re.search(r"speed vs PyTorch's best +silu, 5×9 +1 +[\d.]+×", capsys.readouterr().out)


def row(case, label, fvjp, jax, eager, compiled, group="layers", size="1"):
    return {
        "group": group,
        "case": case,
        "size": size,
        "dtype": "float32",
        "allocator": "kept",
        "label": label,
        "seconds": {"fvjp": fvjp, "jax": jax, "eager": eager, "compiled": compiled},
        "compile": {"fvjp": 3, "jax": 1},
        "temporary": {"fvjp": 1e6, "jax": 2e6},
        "floor": {"products": 0.1, "memory": 0.5},
    }


def test_pytorchs_best_is_its_fastest_way_and_the_worst_is_named():
    means = summary.means([row("gelu", "a", 1, 2, 4, 8), row("silu", "b", 1, 8, 1, 0.25)])
    assert [line[1:] for line in means.rows[:3]] == [
        ["speed vs JAX", "gelu, a", "2", "4.00×", "2.00×"],
        ["speed vs eager PyTorch", "silu, b", "2", "2.00×", "1.00×"],
        ["speed vs PyTorch's best", "silu, b", "2", "1.00×", "0.25×"],
    ]


def test_measuring_one_case_again_keeps_the_others_and_the_prose(tmp_path):
    (tmp_path / "docs").mkdir()
    doc = shutil.copy(page.ROOT / "docs" / "speed.md", tmp_path / "docs" / "speed.md")
    before = doc.read_text("utf-8")
    page.Store("cpu", "another machine", tmp_path).add(row("silu", "foreign", 1, 2, 4, 4))
    store = page.Store("cpu", "this machine", tmp_path)
    store.add(row("gelu", "stale", 1, 2, 4, 4))
    store.add(row("vit", "huge", 2, 3, 8, 4, "training", "large"))
    store.add(row("gelu", "new", 1, 7, 4, 3))
    page.rewrite(tmp_path)

    after = doc.read_text("utf-8")
    assert "| vit | huge | 2.00× | 1.50× |  |  | 0.50× |" in after
    assert "| gelu | new | 1000 / 7000 / 4000 / 3000 | 7.00× | 4.00× | 3.00× | compiled |" in after
    assert "stale" not in after and "foreign" not in after
    assert (tmp_path / "docs" / "speed.png").exists()
    generated = re.compile(r"<!-- \w+ -->.*?<!-- end -->", re.DOTALL)
    assert generated.split(after) == generated.split(before)
