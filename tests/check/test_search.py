"""Other shapes, options and transformations, and the structure that the search keeps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas
from jax.experimental.ode import odeint

from benchmarks.checker_rules.entry import X, Y, normal, paired
from benchmarks.checker_rules.parts import row_max
from benchmarks.checker_rules.shipped import DEFINITE, FAULTS, TWINS
from fvjp.check import compare
from tests.check import pinned
from tests.check.pinned import kinds
from tests.shares import one_in

FAULT, TWIN = (
    {n: e for group in each.values() for n, e in group.items()} for each in (FAULTS, TWINS)
)
NO_LIMIT = float("inf")  # So that the verdict does not depend on the machine's speed.


@pytest.mark.parametrize("name", one_in(3, FAULT, "shipped"))
def test_a_shipped_fault_is_found_and_its_twin_is_right_there(name):
    (f, args), twin = FAULT[name], TWIN[name].f
    finding = compare(f, *args, budget=NO_LIMIT).findings[0]
    shown = finding.reproduction
    assert sum(np.size(x) for x in shown.args) <= (3000 if finding.kind == "precision" else 100)
    if "vmap" in finding.inputs:
        return

    (cotangent,) = map(jnp.asarray, shown.cotangents)

    def pulled(function):
        pullback = jax.vjp(
            lambda *xs: function(*xs, **shown.kwargs), *map(jnp.asarray, shown.args)
        )[1]
        gradients = [g for g in pullback(cotangent) if g.shape == shown.got.shape]
        return [np.complex128(g[shown.index]) for g in gradients if g.dtype != jax.dtypes.float0]

    got, want = shown.got[shown.index], shown.want[shown.index]
    assert np.isclose(pulled(f), got, rtol=1e-2, atol=1e-6, equal_nan=True).any()
    assert np.isclose(pulled(twin), want, rtol=1e-2, atol=1e-3).any()


@pytest.mark.parametrize(
    "name",
    [
        "broadcast operand gets a mean",
        "packed sequences taken for equal",
    ],
)
def test_a_twin_passes_the_whole_search(name):
    f, args = TWIN[name]
    report = compare(f, *args, budget=NO_LIMIT)
    assert report.ok, report
    assert len(report.variants) >= 8


def test_a_backward_that_raises_at_another_shape_is_a_note_unless_that_was_asked_for():
    product = paired(jnp.multiply, lambda g, y, a, b: (g * b, g * a))
    report = compare(product, X[0], Y[0], budget=NO_LIMIT)
    assert report.ok
    assert report.notes[0].startswith("The forward accepts shapes")
    assert kinds(compare(product, X, Y, shapes=[((3, 4), (3, 1))])) == ["raises"]


def test_shapes_and_options_can_be_pinned_or_declared():
    f, args = FAULT["mean counts the second dim"]
    assert compare(f, *args, shapes=[((5, 2),)]).variants == [
        "shapes args[0] (5, 2)",
        "the example under jax.vmap",
    ]
    assert not compare(f, *args, shapes=[((2, 3, 4),)], search=False).ok
    f, args = FAULT["axis ignored"]
    assert compare(f, *args, shapes=False, options={"axis": []}).ok
    report = compare(f, *args, shapes=False, options={"axis": [1, 0]})
    assert report.findings[0].reproduction.kwargs == {"axis": 0}


def test_a_flag_among_the_arguments_is_flipped():
    f = jax.custom_vjp(lambda x, negate: -x if negate else x, nondiff_argnums=(1,))
    f.defvjp(lambda x, negate: (f(x, negate), None), lambda negate, _, g: (g,))
    assert compare(f, X, False, shapes=False).findings[0].reproduction.args[1] is True


def test_a_search_that_is_cut_short_says_so():
    f, args = FAULT["mean counts the second dim"]
    report = compare(f, *args, budget=1e-3)
    assert (report.ok, report.budget, report.variants) == (True, 1e-3, [])
    assert "stopped at its budget of 0.001 s" in str(report)


@pytest.mark.parametrize("guarded", [False, True])
def test_forward_mode_is_tried_with_a_masked_logit(guarded):
    @jax.custom_jvp
    def decayed(x, w):
        return jnp.exp(x * jnp.exp(w))

    @decayed.defjvp
    def _(primals, tangents):
        (x, w), (dx, dw), y = primals, tangents, decayed(*primals)
        finite = jnp.where(y == 0, 0, x) if guarded else x
        return y, y * jnp.exp(w) * (dx + finite * dw)

    report = pinned.compare(decayed, X, Y, domain={"w": (-9, 9)})  # Or `exp(w)` overflows.
    assert kinds(report) == ([] if guarded else ["nan"])
    assert guarded or "−inf, in x, in forward mode" in report.findings[0].message


def test_times_stay_increasing_since_the_rule_relies_on_that():
    def decay(y0, t):
        return odeint(lambda y, t: -y, y0, t)

    report = pinned.compare(decay, normal(1), np.float32([0, 0.4, 1]), budget=NO_LIMIT)
    assert report.ok, report
    assert "Kept as in the example: t increasing." in report.notes[0]


def test_an_order_that_the_rule_does_not_need_hides_no_tie():
    counts_ties_twice = paired(row_max, lambda g, y, x: g * (x == y))
    assert kinds(pinned.compare(counts_ties_twice, np.float32([1, 2, 3]))) == ["kink"]
    takes_the_last = paired(row_max, lambda g, y, x: g * (jnp.arange(3) == 2))
    assert kinds(pinned.compare(takes_the_last, np.float32([1, 2, 3]))) == ["gradient"]


@pytest.mark.parametrize("name", ["matrix root drops tied eigenvalues", "sure targets skipped"])
def test_a_rule_may_rely_on_the_examples_structure(name):
    f, args = TWIN[name]
    report = pinned.compare(f, *args)
    assert report.ok, report
    assert report.notes[0].startswith("Kept as in the example")


def test_a_function_of_one_triangle_may_have_a_symmetric_gradient():
    def log_determinant(a):
        return 2 * jnp.log(jnp.linalg.cholesky(a, symmetrize_input=False).diagonal()).sum()

    def checked(factor):
        rule = paired(log_determinant, lambda g, y, a: factor * g * jnp.linalg.inv(a))
        return pinned.compare(rule, DEFINITE, search=False)

    assert checked(1).ok
    assert kinds(checked(2)) == ["gradient"]


def test_an_option_may_make_it_a_function_of_one_triangle():
    report = pinned.compare(
        jnp.linalg.eigh, DEFINITE, search=False, options={"symmetrize_input": [False]}
    )
    assert report.ok, report
    assert report.variants == ["the example with symmetrize_input=False"]


def test_shapes_that_a_kernels_grid_does_not_cover_are_not_taken_as_accepted():
    def kernel(a, b, y):
        y[...] = a[...] * b[...]

    def product(a, b):
        assert max(a.size, b.size) < 7  # A long grid is slow to interpret.
        spec = pallas.BlockSpec((1,), lambda i: (i,))
        call = partial(pallas.pallas_call, in_specs=[spec, spec], out_specs=spec, interpret=True)
        return call(kernel, jax.ShapeDtypeStruct(a.shape, a.dtype), grid=a.shape)(a, b)

    def backward(g, y, a, b):
        return product(g, b), product(jnp.resize(g, b.shape), a)

    report = compare(paired(product, backward), X[0], Y[0], budget=NO_LIMIT)
    assert report.ok, report
    assert "shapes args[0] (5,), args[1] (5,)" in report.variants
