"""A small version of the accuracy benchmark, and checks that its judge can fail."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.accuracy_cases import CASES
from benchmarks.accuracy_sweep import LIMIT, jax_results, judge, points
from fvjp._ops.activations import self_gated
from tests.shares import one_in

POINTS = {arity: points(arity, 1 << 15, seed=1) for arity in (1, 2)}
BY_NAME = {case.name: case for case in CASES}


def worst(case, results=None):
    xs = POINTS[case.arity]
    results = jax_results(case.ours, xs) if results is None else results
    return judge(case, xs, [results], suspects=3, random=12)[0].worst


@pytest.mark.parametrize("name", one_in(2, BY_NAME, "accuracy"))
def test_float32_values_and_gradients_are_within_the_limit(name):
    assert worst(BY_NAME[name]).max() <= LIMIT


@pytest.mark.parametrize(
    ("name", "twins", "static"),
    [
        ("gelu", (self_gated.normal_gated, self_gated.normal_gated_backward), {}),
        ("silu", (self_gated.gated, self_gated.gated_backward), {"logit": self_gated.SILU}),
        (
            "gelu approximate=tanh",
            (self_gated.gated, self_gated.gated_backward),
            {"logit": self_gated.GELU_TANH},
        ),
    ],
)
def test_the_formulas_that_a_gpu_gets_are_within_the_limit_too(name, twins, static):
    value, backward = (partial(twin.formula, **static) for twin in twins)
    results = jax.jit(lambda x: [value(x), backward(jax.numpy.ones_like(x), x)])(POINTS[1][0])
    assert worst(BY_NAME[name], np.array([results], np.float64)).max() <= LIMIT


def test_the_judge_sees_a_lost_gradient():
    value, gradient = worst(BY_NAME["tanh"], jax_results(jnp.tanh, POINTS[1]))
    assert value <= LIMIT
    assert gradient > 1e4


def test_the_judge_does_not_take_the_screens_word():
    assert worst(replace(BY_NAME["sin"], exact=BY_NAME["atan"].exact)).min() > 1e4


def test_the_page_gets_a_table_and_a_plot(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from benchmarks import accuracy

    page = tmp_path / "accuracy.md"
    page.write_text(accuracy.PAGE.read_text())
    monkeypatch.setattr(accuracy, "PAGE", page)
    monkeypatch.setattr(accuracy, "_PANELS", {"tanh": np.linspace(-20, 20, 30)})
    found = accuracy.measure(BY_NAME["tanh"], POINTS[1], random=0)
    accuracy.write(accuracy.table({"tanh": [errors.worst for errors in found]}))
    assert "more than 8 units off in 0, PyTorch in 1 and JAX in 1" in page.read_text()
    assert "`neg`" not in page.read_text()
    assert page.with_suffix(".png").stat().st_size > 10_000
