"""What `fvjp.rule` does for any forward and backward. Runs on the oldest and the newest JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import fvjp


@fvjp.rule
def kinked(x):
    """`|x|`, whose rule says 3 at 0 and `sign(x)` elsewhere, as no autodiff would."""
    return jnp.abs(x)


@kinked.backward
def _(g, y, x):
    return g * jnp.where(x == 0, 3, jnp.sign(x))


@fvjp.rule
def scale(x, w, *, power=1):
    return x * w**power


@scale.backward
def _(g, y, x, w, *, power):
    return g * w**power, g * x * power * w ** (power - 1)


@fvjp.rule(has_aux=True)
def top_and_place(x):
    share = jnp.exp(x) / jnp.exp(x).sum()
    return (jnp.log(jnp.exp(x).sum()), x.argmax()), share


@top_and_place.backward
def _(g, out, x):
    assert g[1] is None
    return g[0] * out[1]


@fvjp.rule(batch=(0,))
def project(x, w):
    return x @ w


@project.backward
def _(g, y, x, w):
    return g @ w.T, x.T @ g


def in_scan(f):
    return lambda x: jax.lax.scan(lambda total, _: (total + f(x) / 2, None), 0.0, length=2)[0]


def in_cond(f):
    return lambda x: jax.lax.cond(x < 5, f, lambda x: x, x)


def in_vmap(f):
    return lambda x: jax.vmap(f)(jnp.stack([x, x])).mean()


AROUND = [lambda f: f, jax.jit, jax.checkpoint, in_scan, in_cond, in_vmap]
MODES = [jax.grad, jax.jacfwd]


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_a_convention_holds_to_third_order(around, outer, inner):
    f = around(lambda x: jnp.exp(kinked(x)))
    first = around(inner(f))
    second = outer(first)
    assert_allclose(jax.jit(lambda x: [first(x), second(x), inner(second)(x)])(0.0), [3, 9, 27])


def test_reverse_mode_runs_a_custom_vjp(monkeypatch):
    made, custom_vjp = [], jax.custom_vjp
    monkeypatch.setattr(jax, "custom_vjp", lambda f: made.append(custom_vjp(f)) or made[-1])
    assert_array_equal(jax.grad(lambda x: kinked(x).sum())(np.zeros((7, 1), "float32")), [[3]] * 7)
    assert made


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3))
def test_a_gradient_is_summed_back_to_its_arguments_shape(shapes):
    x, w = (np.full(shape, value, "float32") for shape, value in zip(shapes.input_shapes, (2, 3)))
    dx, dw = jax.jit(jax.grad(lambda x, w: scale(x, w).sum(), (0, 1)))(x, w)
    size = np.prod(shapes.result_shape)
    assert_array_equal(dx, np.full(x.shape, 3 * size / max(x.size, 1), "float32"), strict=True)
    assert_array_equal(dw, np.full(w.shape, 2 * size / max(w.size, 1), "float32"), strict=True)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_and_summed_in_float32(dtype):
    x, w = jnp.ones(4096, dtype), jnp.ones((), dtype)
    dw = jax.grad(lambda w: scale(x, w).astype("float32").sum())(w)
    assert (dw.dtype, dw) == (dtype, 4096)
    tiny = scale(jnp.full(1, 2**-10, dtype), 2.0**20)  # The scalar alone does not fit float16.
    assert (tiny.dtype, tiny) == (dtype, 2**10)


def test_each_gradient_has_its_arguments_dtype():
    dx, dw = jax.grad(lambda *xs: scale(*xs).sum(), (0, 1))(jnp.ones(2, "bfloat16"), jnp.ones(2))
    assert (dx.dtype, dw.dtype) == (jnp.bfloat16, jnp.float32)


def test_only_what_the_wanted_gradients_read_is_saved():
    x, w = jnp.ones((5, 3)), jnp.ones((3, 2))

    def saved(f, *args):
        return [leaf.shape for leaf in jax.tree.leaves(jax.vjp(f, *args)[1])]

    assert saved(lambda x: project(x, w), x) == [w.shape]
    assert saved(lambda w: project(x, w), w) == [x.shape]


def test_by_products_reach_the_backward_and_are_differentiated_at_second_order():
    x = np.array([0.5, -1.0, 2.0], "float32")
    p = np.exp(x) / np.exp(x).sum()
    assert top_and_place(x)[1] == 2
    assert_allclose(jax.grad(lambda x: top_and_place(x)[0])(x), p, 1e-6)
    assert_allclose(
        jax.hessian(lambda x: top_and_place(x)[0])(x), np.diag(p) - np.outer(p, p), 1e-5
    )


def test_a_shared_weight_gets_one_gradient_under_vmap():
    xs, w = np.arange(70, dtype="float32").reshape(7, 2, 5), np.ones((5, 3), "float32")
    gradient = jax.jit(jax.grad(lambda w: jax.vmap(project, (0, None))(xs, w).sum()))
    assert "7x5x3" not in gradient.lower(w).as_text()
    assert_array_equal(gradient(w), np.tile(xs.sum((0, 1))[:, None], 3))


def test_mapped_weights_get_a_gradient_each():
    x, ws = np.arange(10, dtype="float32").reshape(2, 5), np.ones((5, 4, 3), "float32")
    grads = jax.grad(lambda ws: jax.vmap(project, (None, 1))(x, ws).sum())(ws)
    assert_array_equal(grads, np.broadcast_to(x.sum(0)[:, None, None], ws.shape))


def test_arguments_may_be_tensors_pytrees_or_given_by_name():
    @fvjp.rule
    def affine(params, x, times=2):
        return times * params["w"] * x

    @affine.backward
    def _(g, y, params, x, times):
        return {"w": times * g * x}, times * g * params["w"], None

    params = {"w": fvjp.tensor(3.0)}
    assert isinstance(affine(params, x=5.0), fvjp.Tensor)
    assert fvjp.grad(lambda params: affine(params, 5.0, times=4))(params)["w"].item() == 20
    assert jax.grad(lambda w: scale(2.0, w, power=3))(2.0) == 24


def test_a_replaced_backward_takes_effect():
    double = fvjp.rule(lambda x: 2 * x)
    for slope in (3, 2):
        double.backward(lambda g, y, x, slope=slope: slope * g)
        assert jax.grad(double)(1.0) == slope


def test_a_linear_op_can_be_transposed():
    (column,) = jax.linear_transpose(lambda x: scale(x, 3.0), jnp.ones(2))(jnp.arange(2.0))
    assert_array_equal(column, [0, 3])


def test_products_are_full_float32_unless_the_user_chose():
    def program():
        return jax.jit(jax.grad(lambda x: project(x, x).sum())).lower(jnp.ones((2, 2))).as_text()

    assert "HIGHEST" in program() and "DEFAULT" not in program()
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in program()


def test_rules_work_with_jit_turned_off():
    with jax.disable_jit():
        assert_allclose(jax.hessian(lambda x: jnp.exp(kinked(x)))(0.0), 9)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (None, TypeError, "has no backward"),
        (lambda g, y, a, b: g, TypeError, "one gradient for each of its 2"),
        (
            lambda g, y, a, b: (g, g.sum()),
            ValueError,
            r"shape \(\) for an argument of shape \(3,\)",
        ),
    ],
)
def test_a_faulty_rule_is_told_what_is_wrong(backward, error, message):
    add = fvjp.rule(lambda a, b: a + b)
    if backward:
        add.backward(backward)
    with jax.check_tracer_leaks(False), pytest.raises(error, match=message):  # Its traceback leaks.
        jax.grad(lambda x: add(x, x).sum())(jnp.ones(3))


@pytest.mark.parametrize("closing", ["forward", "backward"])
def test_closing_over_a_traced_array_is_refused(closing):
    def outer(x):
        closed = fvjp.rule(lambda y: y * (x if closing == "forward" else 1))
        closed.backward(lambda g, *_: g * (x if closing == "backward" else 1))
        return closed(x)

    with (
        jax.check_tracer_leaks(False),
        pytest.raises(TypeError, match="pass that array as an argument"),
    ):
        jax.grad(outer)(1.0)
