"""Nothing passes that was not checked, and what is hard to check gives no alarm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import hijax, pallas
from jax.interpreters import ad

import fvjp
from benchmarks.checker_rules import parts
from benchmarks.checker_rules.entry import POSITIVE, X, Y, normal, paired
from benchmarks.checker_rules.shipped import DEFINITE, normals, primitive
from fvjp._core.kernel import KERNELS, kernel
from fvjp.check.trace import programs
from tests.check.pinned import assert_gradients, compare, kinds


def test_without_a_custom_rule_the_reference_is_finite_differences():
    report = compare(jnp.linalg.cholesky, DEFINITE)
    assert report.ok
    assert "finite differences" in report.reference
    assert [rule.name for rule in report.rules] == ["cholesky"]
    assert kinds(compare(parts.bisect, X, search=False)) == ["gradient"]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_primitive_is_judged_beside_declarations_and_inside_a_rule(factor):
    sine = primitive("sine", jnp.sin)
    ad.defjvp(sine, lambda t, x: factor * t * jnp.cos(x))
    rounded = paired(jnp.round, lambda g, y, x: g)
    wrapped = paired(lambda x: sine.bind(x), lambda g, y, x: jax.vjp(sine.bind, x)[1](g)[0])
    reports = [
        compare(lambda x: sine.bind(x) * jax.lax.stop_gradient(x), X, search=False),
        compare(lambda x: sine.bind(x) + rounded(x), X, trust=["round"], search=False),
        compare(wrapped, X, search=False),
    ]
    assert [report.ok for report in reports] == [factor == 1] * 3


def test_a_primitive_that_takes_one_dtype_and_needs_values_is_judged():
    def only_float32(x):
        assert x.dtype == jnp.float32
        return x

    def checked(factor):
        sine = primitive("sine", jnp.sin)
        sine.def_impl(np.sin)
        sine.def_abstract_eval(only_float32)
        ad.defjvp(sine, lambda t, x: factor * t * jnp.cos(x))
        return compare(sine.bind, X, search=False)

    assert checked(1).ok
    assert kinds(checked(1.02)) == ["gradient"]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_hijax_primitive_is_judged(factor):
    class Sine(getattr(hijax, "HiPrim", None) or hijax.VJPHiPrimitive):
        def __init__(self, aval):
            self.in_avals, self.out_aval, self.params = (aval,), aval, {}
            super().__init__()

        def expand(self, x):
            return jnp.sin(x)

        def vjp_fwd(self, needs, x):
            return self(x), x

        def vjp_bwd_retval(self, x, g):
            return (factor * g * jnp.cos(x),)

    report = compare(lambda x: Sine(jax.typeof(x))(x), X)
    assert report.ok == (factor == 1)
    assert [rule.name for rule in report.rules] == ["Sine"]


@pytest.mark.parametrize("flag", ["jax_custom_vjp3", "jax_remat3"])
def test_a_rule_is_judged_under_jaxs_next_implementations(flag):
    def checked(factor):
        sine = paired(jnp.sin, lambda g, y, x: factor * g * jnp.cos(x))
        return compare(lambda x: jax.checkpoint(sine)(x) * 2, X)

    before = getattr(jax.config, flag)
    jax.config.update(flag, True)
    try:
        sound, doubled = checked(1), checked(2)
    finally:
        jax.config.update(flag, before)
    assert sound.ok
    assert [rule.name for rule in doubled.findings[0].rules] == ["sin"]


@pytest.fixture
def with_body():
    """Makes a rule whose backward is a kernel with this body."""

    def make(body, **conditions):
        @kernel(widen=True)
        def slope_under_test(g, x):
            return g * jnp.cos(x)

        slope_under_test.implement(jax.default_backend(), **conditions)(body)
        sine = fvjp.rule(widen=False)(lambda x: jnp.sin(x))
        sine.backward(lambda g, y, x: slope_under_test(g, x))
        return sine

    yield make
    del KERNELS["slope_under_test"]


def off_by(factor):
    return lambda g, x: (factor * jnp.float32(g) * jnp.cos(jnp.float32(x))).astype(g.dtype)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_body_that_is_a_percent_off_is_found_below_its_least_size(with_body, factor, dtype):
    report = compare(with_body(off_by(factor), min_size=1 << 30), normal(8, 8).astype(dtype))
    assert [rule.name for f in report.findings for rule in f.rules] == ["slope_under_test"] * (
        factor != 1
    )


def test_a_body_is_run_at_a_size_that_it_takes(with_body):
    sine = with_body(off_by(1.01), when=lambda g, x: x.size >= 5000)
    assert compare(sine, X).ok
    (x,) = fvjp.compare(sine, X, budget=np.inf).findings[0].reproduction.args
    assert 5000 <= x.size < 25_000


def test_an_example_whose_gradient_is_nan_does_not_pass():
    report = compare(jnp.linalg.eigh, np.eye(3, dtype=np.float32))
    assert report.findings[0].message == "The gradient of a is not finite on the example."
    assert report.arguments[0].verdict == "FAULT"


def test_an_example_that_cannot_be_judged_does_not_pass():
    logarithm = paired(jnp.log, lambda g, y, x: g / x)
    assert kinds(compare(logarithm, X)) == ["unchecked"]


def test_an_example_on_a_kink_or_at_an_infinite_slope_is_judged_by_those_around_it():
    assert_gradients(lambda x: jnp.maximum(x, 0), np.float32([0, 1, -1]), search=False)
    assert_gradients(paired(jnp.sqrt, lambda g, y, x: g / (2 * y)), np.float32([1, 0, 2]))


def test_a_value_that_differs_on_a_kink_alone_is_a_fault():
    norm = jax.custom_vjp(parts.norm)

    def forward(x):
        y = parts.norm(jnp.where(parts.norm(x) == 0, 1, x))
        return y, x / y

    norm.defvjp(forward, lambda unit, g: (g * unit,))
    assert kinds(compare(norm, X)) == ["value"]


def in_a_kernel(function, *args):
    def run(*refs):
        for ref, y in zip(refs[len(args) :], function(*(ref[...] for ref in refs[: len(args)]))):
            ref[...] = y

    return pallas.pallas_call(run, jax.eval_shape(function, *args), interpret=True)(*args)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("run", [in_a_kernel, lambda f, *args: f(*args)], ids=["pallas", "plain"])
def test_the_rounding_of_flash_attentions_backward_is_no_fault(run, dtype):
    def attention(q, k, v):
        return (jax.nn.softmax(jnp.float32(q) @ jnp.float32(k).T) @ v).astype(dtype)

    def backward(*args):
        g, y, q, k, v = map(jnp.float32, args)
        p = jax.nn.softmax(q @ k.T)
        ds = p * (g @ v.T - parts.total(g * y))
        return tuple(x.astype(dtype) for x in (ds @ k, ds.T @ q, p.T @ g))

    flash = paired(attention, lambda *args: run(backward, *args))
    assert_gradients(flash, *normals((2, 4), (3, 4), (3, 16), dtype=dtype))


def test_a_guard_in_the_backward_may_refuse_an_input_quietly(caplog):
    def guard(y):
        if not np.isfinite(y).all():
            raise RuntimeError("not finite")
        return y

    root = paired(
        lambda x: jnp.abs(x) ** 1.5, lambda g, y, x: 1.5 * g * parts.on_host(guard)(y / x)
    )
    assert_gradients(root, POSITIVE)
    assert not caplog.records


def test_a_complex_rule_is_judged_in_jaxs_convention():
    product = paired(jnp.multiply, lambda g, y, a, b: (g * b, g * a))
    report = compare(product, X + 1j * Y, Y - 1j * X)
    assert report.ok
    assert [row.name for row in report.arguments][:2] == ["args[0].real", "args[0].imag"]
    modulus = paired(jnp.abs, lambda g, y, z: g * z.conj() / y)
    assert kinds(compare(lambda z: 2 * modulus(z), X + 1j * Y))[0] == "nan"


def test_float64_is_left_to_the_cpu_on_a_device_that_has_none(monkeypatch):
    monkeypatch.setattr(programs, "HAVE_FLOAT64", ())
    cpu, other = jax.devices("cpu")[:2]
    devices, compile = {}, jax.stages.Lowered.compile

    def noting(lowered, *args):
        devices.setdefault("f64" in lowered.as_text(), set()).add(programs.default_device())
        return compile(lowered, *args)

    monkeypatch.setattr(jax.stages.Lowered, "compile", noting)
    with jax.default_device(other):
        weight, rows = jax.device_put((Y, np.array([0, 2, 2])), other)
        scaled = paired(lambda x: x * weight, lambda g, y, x: 2 * g * weight)
        report = compare(lambda x, rows: scaled(x)[rows], jax.device_put(X, other), rows)
    assert kinds(report) == ["gradient"]
    assert devices == {True: {cpu}, False: {other}}


def test_a_nan_that_stands_for_a_pole_is_no_fault_but_one_beside_a_kink_is():
    def guarded(forward, slope):
        def backward(g, y, a, b):
            is_tied = abs(a - b) < 1e-4 * abs(a)
            pulled = jnp.where(is_tied, jnp.nan, g * slope(a - b))
            return pulled, -pulled

        return compare(paired(lambda a, b: forward(a - b), backward), X, X + 1, domain=(-9, 9))

    assert guarded(lambda d: jnp.sqrt(abs(d)), lambda d: jnp.sign(d) / jnp.sqrt(4 * abs(d))).ok
    assert kinds(guarded(abs, jnp.sign))[0] == "nan"
