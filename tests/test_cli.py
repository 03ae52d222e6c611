import json
import sys

import jax
import pytest

from fvjp._samples import SAMPLES
from fvjp.cli import main, signature_of

LAYERS = """
import jax, jax.numpy as jnp

@jax.custom_vjp
def scaled(x, w):
    return jnp.abs(x) * w

scaled.defvjp(lambda x, w: (scaled(x, w), (x, w)), lambda s, g: (g * s[1], (g * s[0]).sum(0)))
"""


@pytest.fixture
def layers(tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text(LAYERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_ops_pass_and_a_convention_is_shown(capsys):
    assert main(["compare", "abs", "amax", "conv2d", "--keep-shapes"]) == 0
    printed = capsys.readouterr().out
    assert "convention" in printed
    assert "weight" in printed
    assert "3 passed, 0 failed" in printed


def test_with_no_target_every_op_is_compared(capsys, monkeypatch):
    few = {name: SAMPLES[name] for name in ("neg", "exp", "argmax", "zeros")}
    monkeypatch.setattr("fvjp.cli.SAMPLES", few)
    assert main(["compare", "--keep-shapes"]) == 0
    assert "2 passed, 0 failed, 2 with no gradient to compare" in capsys.readouterr().out


def test_an_op_may_be_complex_and_named_by_an_alias_or_in_its_namespace(capsys):
    targets = ["absolute", "fvjp.linalg.det", "ifft", "angle"]
    assert main(["compare", *targets, "--no-search", "--json"]) == 0
    reports = json.loads(capsys.readouterr().out)
    assert list(reports) == ["abs", "linalg.det", "fft.ifft", "angle"]
    assert all(report["ok"] and report["points"] for report in reports.values())


def test_every_differentiated_array_of_a_sample_has_a_name():
    for first, *_ in SAMPLES.values():
        assert len(signature_of(first).parameters) == len(first.arrays()), first


def test_a_users_fault_exits_with_1_and_a_domain_is_kept_to(layers, capsys):
    command = ["compare", "my_layers:scaled", "--shape", "3,4", "--shape", "4"]
    assert main(command) == 1
    assert "my_layers.py:8" in capsys.readouterr().out.replace("\n", "").replace(" ", "")
    assert main([*command, "--domain", "0,inf", "--keep-shapes"]) == 0


def test_json_holds_each_report_in_the_dtype_asked_for(capsys):
    assert main(["compare", "exp", "eq", "--json", "--budget", "0.01", "--dtype", "float64"]) == 0
    reports = json.loads(capsys.readouterr().out)
    assert reports["eq"] is None
    assert reports["exp"]["budget"] == 0.01
    assert reports["exp"]["arguments"][0]["dtype"] == "float64"
    assert jax.numpy.ones(1).dtype == "float32"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sofmax"], "Did you mean softmax"),
        (["abs", "--shape", "2"], "has its own sample"),
        (["my_layers:scaled"], "needs a --shape"),
        (["my_layers:missing", "--shape", "2"], "cannot load my_layers:missing"),
        (["my_layers:scaled", "--shape", "2"], "scaled raised on the example"),
    ],
)
def test_bad_usage_exits_with_2_and_says_why(layers, capsys, arguments, message):
    assert main(["compare", *arguments]) == 2
    assert message in capsys.readouterr().err
