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
from tests.check.pinned import compare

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
def test_a_cause_that_was_tested_is_given(name, kind, cause):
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


def test_a_fault_that_shows_no_pattern_is_given_no_cause():
    f, args = BY_NAME["softmax keeps only the diagonal"]
    assert compare(f, *args).findings[0].cause is None


def test_the_table_and_the_reproduction_are_about_one_point(report):
    row, shown = report.arguments[0], report.findings[0].reproduction
    assert (row.index, row.got, row.want) == (
        shown.index,
        shown.got[shown.index],
        shown.want[shown.index],
    )


def test_a_report_puts_faults_first_keeps_names_whole_and_folds_what_agrees():
    long = "encoder." * 14 + "weight"
    params = {f"layer{i}": normal(2, seed=i) for i in range(40)} | {long: X}

    def model(params):
        return {
            "total": sum(jnp.sin(x).sum() for x in params.values()),
            "penalty": square(params[long]),
        }

    report = compare(model, params, search=False)
    lines = str(report).splitlines()
    assert len(lines) <= 24
    assert f"params.{long}" in lines[3] and "Through result.penalty" in str(report)
    assert sum("agrees" in line for line in lines) == 1


def test_the_error_is_that_of_the_arguments_own_dtype():
    def backward(g, y, x):
        return jax.lax.scan(lambda total, term: (total + term, None), 0 * x, g)[0]

    spread = paired(lambda x: jnp.broadcast_to(x, (128, 8)), backward)
    (row,) = compare(spread, normal(8).astype(jnp.bfloat16), search=False).arguments
    assert row.verdict == "agrees"
    assert 2e-3 < row.relative < 5e-2


def test_a_row_does_not_agree_beside_a_large_error():
    cancelling = paired(
        lambda x: (x + 1e4 * x * x) - 1e4 * x * x, lambda g, y, x: (g + 2e4 * g * x) - 2e4 * g * x
    )
    (row,) = compare(cancelling, (1e3 * X), search=False).arguments
    assert (row.verdict, row.relative > 0.1) == ("rounding", True)
