"""What a report says, and the forms that it takes."""

import inspect
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.checker_rules import parts
from benchmarks.checker_rules.entry import X, normal, paired
from benchmarks.checker_rules.faulty import FAULTY
from fvjp.check import compare

BY_NAME = {name: entry for group in FAULTY.values() for name, entry in group.items()}


@jax.custom_vjp
def square(x):
    return x * x


def square_backward(x, g):
    return (g * x,)


square.defvjp(lambda x: (square(x), x), square_backward)


@pytest.fixture(scope="module")
def report():
    return compare(lambda x, w: square(jax.nn.softplus(x)) + w, normal(30, 40), normal(40))


def test_the_faulty_rule_is_named_among_several_with_its_line(report):
    (finding,) = report.findings
    (rule,) = finding.rules
    assert len(report.rules) == 2
    assert rule.name == "square"
    assert rule.source == f"{__file__}:{inspect.getsourcelines(square_backward)[1]}"
    assert [(row.name, row.verdict) for row in report.arguments] == [
        ("x", "FAULT"),
        ("w", "agrees"),
    ]


def test_the_shrunk_input_reproduces_the_fault(report):
    shown = report.findings[0].reproduction
    x, _ = shown.args
    (cotangent,) = shown.cotangents
    assert x.size <= 6
    assert np.count_nonzero(cotangent) == 1
    got = jax.vjp(lambda x: square(jax.nn.softplus(x)), x)[1](cotangent)[0]
    np.testing.assert_allclose(shown.got, got, rtol=1e-5)
    true = cotangent * 2 * np.logaddexp(0, x) / (1 + np.exp(-x))
    np.testing.assert_allclose(shown.want, true, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("sign flipped", "gradient", "sign is flipped"),
        ("half a percent off", "gradient", "factor of 1.005"),
        ("broadcast averaged, not summed", "gradient", "factor of 1/3"),
        ("matmul gradient transposed", "gradient", "transposed"),
        ("gradients swapped", "gradient", "swapped"),
        ("repeated indices overwrite", "gradient", "overwrite"),
        ("max counts ties twice", "kink", "Each tied entry"),
        ("cotangent clipped", "linearity", "clips"),
        ("abs is NaN at zero", "nan", "0/0"),
        ("softplus overflows", "overflow", "range"),
        ("forward pass differs from the function", "value", "forward pass"),
    ],
)
def test_the_likely_cause_is_given(name, kind, cause):
    f, args = BY_NAME[name]
    finding = compare(f, *args).findings[0]
    assert finding.kind == kind
    assert cause in finding.cause


def test_a_convention_is_shown_with_both_gradients_and_is_no_fault():
    report = compare(paired(parts.relu, lambda g, y, x: g * (x > 0)), X)
    (row,) = report.arguments
    assert report.ok
    assert (row.verdict, row.got, row.want) == ("convention", 0, 0.5)
    assert "convention" in str(report)


def test_saved_bytes_and_times_are_given_for_both_sides():
    twice = paired(lambda x: jnp.sin(jnp.sin(jnp.sin(x))), lambda g, y, x: g)
    report = compare(twice, X, search=False, time=True)
    # The rule keeps its input and its result, and autodiff three cosines.
    assert report.saved_bytes == {"rules": 2 * X.nbytes, "autodiff": 3 * X.nbytes}
    assert report.seconds.keys() == {"rules", "autodiff"}


def test_json_is_strict_even_with_nans_and_keys():
    f = paired(jnp.abs, lambda g, y, x: g * x / y)
    text = compare(lambda x, key: f(x), X, jax.random.key(0)).to_json()
    loaded = json.loads(text, parse_constant=pytest.fail)
    assert loaded["ok"] is False
    assert loaded["arguments"][0]["got"] == "nan"
    assert np.shape(loaded["findings"][0]["reproduction"]["args"][0]) == X.shape


def test_names_from_user_code_stay_text():
    name = "<script>[/bold]$^$"

    def f(params):
        return square(params[name])

    f.__name__ = name
    report = compare(f, {name: X})
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert name in str(report)


def test_the_plot_shows_both_gradients_and_the_error(report):
    pytest.importorskip("matplotlib").use("Agg")
    line, errors, _ = compare(square, X).plot().axes
    reference, rule = line.lines[:2]
    np.testing.assert_allclose(reference.get_ydata(), 2 * reference.get_xdata())
    np.testing.assert_allclose(rule.get_ydata(), rule.get_xdata())
    np.testing.assert_allclose(errors.images[0].get_array(), np.abs(X))
    report.plot().canvas.draw()
