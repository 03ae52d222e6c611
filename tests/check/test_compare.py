"""What `compare` takes, its options, and what bad input gets."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.scipy import special
from jax.sharding import PartitionSpec

import fvjp
from benchmarks.checker_rules import parts
from benchmarks.checker_rules.entry import POSITIVE, SQUARE, X, Y, normal, paired, uniform
from tests.check.pinned import assert_gradients, compare, kinds

sine = paired(jnp.sin, lambda g, y, x: g * jnp.cos(x))
bad_tanh = paired(jnp.tanh, lambda g, y, x: g * (1 - y))
positive_only = paired(jnp.abs, lambda g, y, x: g)
straight_through = paired(jnp.round, lambda g, y, x: g)


def in_shard_map(f):
    mesh = jax.make_mesh((2,), ("a",), axis_types=(jax.sharding.AxisType.Auto,))
    spec = PartitionSpec(None, "a")
    return jax.shard_map(f, mesh=mesh, in_specs=spec, out_specs=spec)


WRAPPERS = {
    "vmap": jax.vmap,
    "map": lambda f: lambda x: lax.map(f, x),
    "switch": lambda f: lambda x: lax.switch(jnp.int32(x[0, 0] > -50), [jnp.cos, f], x),
    "shard_map": in_shard_map,
    "fft": lambda f: lambda x: jnp.fft.rfft(f(x)),
    "solve": lambda f: lambda x: jnp.linalg.solve(SQUARE, f(x).T),
    "a float32 carry": lambda f: (
        lambda x: lax.scan(lambda c, row: (f(c + row), None), jnp.zeros(4, "float32"), x)[0]
    ),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_rule_is_seen_inside_any_transformation(wrap):
    assert compare(wrap(sine), X, search=False).ok
    assert kinds(compare(wrap(bad_tanh), X, search=False)) == ["gradient"]


def test_a_batched_while_loop_is_followed_lane_by_lane():
    root = paired(jax.vmap(parts.newton_sqrt), lambda g, y, x: g / (2 * y))
    report = compare(root, POSITIVE, search=False)
    assert report.ok
    assert "finite differences" in report.reference


def test_tensors_and_fvjp_rules_are_checked():
    @fvjp.rule
    def scale(x, w):
        return x * w

    @scale.backward
    def _(g, y, x, w):
        return g * w, g * w

    report = compare(lambda x, w: scale(x, w).relu(), fvjp.tensor(X), normal(4))
    assert [(row.name, row.verdict == "FAULT") for row in report.arguments] == [
        ("x", False),
        ("w", True),
    ]
    assert [rule.name for rule in report.findings[0].rules] == ["scale"]


def test_global_settings_are_left_alone_and_do_not_get_in_the_way():
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        assert compare(paired(jnp.log, lambda g, y, x: g / x), POSITIVE).ok
    assert jnp.ones(1).dtype == jnp.float32


def test_float64_inputs_are_checked(x64):
    assert compare(sine, np.float64(X)).arguments[0].dtype == "float64"
    assert not compare(bad_tanh, np.float64(X)).ok


def test_importing_fvjp_loads_nothing_heavy():
    heavy = {"torch", "matplotlib", "rich", "scipy.optimize"}
    code = f"import fvjp, sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_same_seed_gives_the_same_report():
    first, second, other = (compare(positive_only, POSITIVE, seed=s).to_json() for s in (1, 1, 2))
    assert first == second != other


def test_a_lone_python_float_is_differentiated():
    assert compare(sine, 0.5).ok
    assert not compare(positive_only, 0.5).ok


def test_a_python_float_with_no_gradient_is_a_setting_but_a_wrong_one_is_a_fault():
    report = compare(paired(jnp.multiply, lambda g, y, x, c: (g * c, None)), X, 0.5)
    assert report.ok
    assert report.arguments[1].verdict == "setting"
    assert not compare(paired(jnp.multiply, lambda g, y, x, c: (g * c, g.sum())), X, 0.5).ok


def test_empty_arrays_and_known_masks_are_taken():
    assert compare(lambda x, e, m: (sine(x)[m], e), X, np.zeros((0, 2), "float32"), X > 0).ok


def test_masked_results_do_not_hide_the_others():
    def masked(f):
        return lambda x: jnp.where(Y > 0, f(x), -jnp.inf)

    assert compare(masked(sine), X).ok
    assert kinds(compare(masked(bad_tanh), X)) == ["gradient"]


def test_a_domain_or_no_search_keeps_the_checker_away():
    assert not compare(positive_only, POSITIVE).ok
    assert compare(positive_only, POSITIVE, domain=(0, np.inf)).ok
    assert compare(positive_only, POSITIVE, search=False).ok


def test_a_domain_holds_for_its_own_argument_alone():
    def f(a, b):
        return positive_only(a) + positive_only(b)

    report = compare(f, POSITIVE, POSITIVE, domain={"a": (0, 3)})
    assert [finding.argument for finding in report.findings] == ["b"]


def test_a_gradient_that_differs_on_purpose_can_be_declared():
    assert "on purpose" in compare(straight_through, X).findings[0].cause
    assert compare(straight_through, X, reference=lambda x: x).ok
    assert not compare(straight_through, X, reference=lambda x: 2 * x).ok


def test_trusting_one_rule_still_checks_the_others():
    assert compare(lambda x: sine(straight_through(x)), X, trust=["round"]).ok
    assert not compare(lambda x: bad_tanh(straight_through(x)), X, trust=["round"]).ok


def test_stop_gradient_is_a_difference_inside_a_bare_rule_and_not_outside():
    assert not compare(paired(lambda x: x * lax.stop_gradient(x), lambda g, y, x: g * x), X).ok
    assert compare(lambda x: sine(x) * lax.stop_gradient(x), X).ok
    on_host = paired(parts.on_host(np.sin), lambda g, y, x: g * jnp.cos(x))
    assert compare(lambda x: on_host(x) * lax.stop_gradient(x), X, search=False).ok


def test_what_fvjp_does_differently_on_purpose_passes():
    rows = np.array([0, 2, 1])
    assert_gradients(lambda weight: fvjp.embedding(rows, weight, padding_idx=2), X)
    probabilities = uniform(0.1, 0.9, 3, 4)
    assert_gradients(lambda x, t: fvjp.binary_cross_entropy(fvjp.sigmoid(x), t), X, probabilities)


def test_a_higher_order_is_checked_on_request():
    frozen = paired(jnp.sin, lambda g, y, x: g * jnp.cos(lax.stop_gradient(x)))
    assert compare(frozen, X).ok
    assert [finding.order for finding in compare(frozen, X, order=2).findings] == [2]
    assert_gradients(lambda x: fvjp.abs(x) * fvjp.tanh(x), X, order=3)


def test_a_nan_that_no_rule_makes_is_a_note():
    report = compare(lambda x: jnp.linalg.norm(sine(x)), X)
    assert report.ok
    assert any("no rule's fault" in note for note in report.notes)


def test_a_function_that_is_nowhere_finite_does_not_pass():
    report = compare(lambda x: jnp.log(-1 - sine(x) ** 2), X)
    assert kinds(report) == ["unchecked"]


def test_a_forward_too_noisy_to_measure_does_not_pass():
    rng = np.random.default_rng(0)
    noisy = parts.on_host(lambda x: np.float32(np.asarray(x) + rng.normal(size=x.shape)))
    assert not compare(paired(noisy, lambda g, y, x: 2 * g), X, search=False).ok


def test_a_callback_may_refuse_what_is_outside_its_domain():
    def log(x):
        if (np.asarray(x) <= 0).any():
            raise ValueError("not positive")
        return np.log(x)

    assert_gradients(paired(parts.on_host(log), lambda g, y, x: g / x), POSITIVE)


def test_rounding_on_a_saturated_example_is_no_fault():
    softmax = paired(jax.nn.softmax, lambda g, y, x: y * (g - parts.total(g * y)))
    assert_gradients(softmax, np.float32([[-90, 0, 70, 45], [200, 0, 10, 20]]))


def test_a_wrong_rule_is_found_beside_a_term_a_million_times_larger():
    def loss(rule):
        return lambda x: 1e3 * jnp.sum(x * x) + 1e-3 * rule(x).sum()

    report = compare(loss(paired(jnp.sin, lambda g, y, x: 1.1 * g * jnp.cos(x))), X)
    assert [rule.name for rule in report.findings[0].rules] == ["sin"]
    assert_gradients(loss(sine), X)


def test_a_rule_that_raises_is_named():
    def backward(g, y, x):
        raise KeyError("no such thing")

    report = compare(lambda x: sine(paired(jnp.exp, backward)(x)), X)
    assert "KeyError: 'no such thing'" in report.findings[0].message
    assert [rule.name for rule in report.findings[0].rules] == ["exp"]
    with pytest.raises(ValueError, match="no gradients to plot"):
        report.plot()


def test_a_callback_that_raises_is_told_from_a_rule_that_does():
    def refuse(x):
        raise ArithmeticError("out of order")

    report = compare(paired(jnp.sin, lambda g, y, x: g * parts.on_host(refuse)(x)), X)
    assert "out of order" in report.findings[0].message
    with pytest.raises(ValueError, match="out of order"):
        compare(paired(parts.on_host(refuse), lambda g, y, x: g), X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: compare(jnp.negative, np.arange(3)), TypeError, "no float argument"),
        (lambda: compare(jnp.argmax, X), TypeError, "no float result"),
        (lambda: compare(sine, X, shapes=[((2,), (3,))]), ValueError, "a shape for each of"),
        (lambda: compare(sine, X, shapes=3), TypeError, "shapes must be"),
        (lambda: compare(sine, X, options={"axis": 0}), TypeError, "dict of lists"),
        (lambda: compare(sine, X, options={"axis": [0]}), ValueError, "axis=0 was asked for"),
        (lambda: compare(sine, X, budget=0), ValueError, "positive number of seconds"),
        (lambda: compare(X, sine), TypeError, "takes a function"),
        (lambda: jax.jit(lambda x: compare(sine, x))(X), TypeError, "concrete inputs"),
        (lambda: compare(lambda x: x @ x, X), ValueError, "raised on the example inputs"),
        (lambda: compare(sine, X, domain=(1, 0)), ValueError, "low < high"),
        (lambda: compare(sine, X, domain={"y": (0, 1)}), ValueError, "domain names"),
        (lambda: compare(sine, X, trust=["cos"]), ValueError, r"are \['sin'\]"),
        (lambda: compare(sine, X, reference=jnp.sum), ValueError, "returns shapes"),
        (lambda: compare(sine, X, order=0), ValueError, "positive integer"),
    ],
)
def test_bad_input_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_assert_gradients_fails_with_the_report():
    with pytest.raises(AssertionError, match=r"gradient of .* is wrong on the example"):
        assert_gradients(bad_tanh, X)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (jax.nn.relu6, [X]),
        (jax.nn.softplus, [X]),
        (special.logit, [uniform(0.1, 0.9, 5)]),
        (special.xlogy, [X, POSITIVE]),
        (special.log_ndtr, [X]),
        (jnp.frexp, [X]),
        (optax.losses.sigmoid_focal_loss, [X, uniform(0.1, 0.9, 3, 4)]),
        (optax.projections.projection_simplex, [X]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_rules_of_jax_and_optax_pass(f, args):
    assert_gradients(f, *args)
