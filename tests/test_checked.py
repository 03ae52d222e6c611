"""`fvjp.checked` names the op and the line where a model first goes wrong."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fvjp

X = np.array([[1.0, 4.0], [0.0, 9.0]], np.float32)


def place(name, function, text):
    """A pattern for the op's name and the line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, line in enumerate(lines) if text in line)
    return rf"^{name} at .*test_checked\.py:{line}: "


def log_then_sum(x):
    shifted = fvjp.sub(x, 2)
    logs = fvjp.log(shifted)
    return fvjp.sum(fvjp.exp(logs))


def masked_root(x):
    root = fvjp.sqrt(x)
    return fvjp.sum(fvjp.mul(root, x > 0))


def in_scan(f):
    return lambda x: jax.lax.scan(lambda total, row: (total + f(row), None), 0.0, x)[0]


AROUND = {
    "bare": lambda f: f,
    "jit": jax.jit,
    "scan": in_scan,
    "checkpoint": jax.checkpoint,
    "vmap": lambda f: lambda x: jax.vmap(f)(x).sum(),
}


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_the_first_nan_of_the_forward_pass_is_named(around):
    with pytest.raises(ValueError, match=place("log", log_then_sum, "fvjp.log") + "its forward"):
        fvjp.checked(jax.jit(jax.grad(around(log_then_sum))))(X)


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_the_first_nan_of_the_backward_pass_is_named(around):
    pattern = place("sqrt", masked_root, "fvjp.sqrt") + "its backward pass produced"
    with pytest.raises(ValueError, match=pattern):
        fvjp.checked(jax.jit(jax.grad(around(masked_root))))(X)


def test_a_nan_from_other_code_is_not_blamed_on_the_op():
    with pytest.raises(ValueError, match=r"^relu at .*it was given NaN"):
        fvjp.checked(lambda x: fvjp.relu(jnp.log(x - 2)))(X)
    with pytest.raises(ValueError, match=r"^abs at .*backward pass was given NaN"):
        fvjp.checked(jax.grad(lambda x: (jnp.sqrt(fvjp.abs(x)) * (x > 0)).sum()))(X)


@pytest.mark.parametrize(
    ("name", "lookup"),
    [
        ("embedding", lambda x, index: fvjp.embedding(index, x)),
        ("cross_entropy", lambda x, index: fvjp.cross_entropy(x, index)),
        ("index_select", lambda x, index: fvjp.index_select(x, 0, index)),
        ("__getitem__", lambda x, index: fvjp.Tensor(x)[index]),
    ],
)
def test_an_index_out_of_range_is_named_with_its_value(name, lookup):
    jitted = jax.jit(lookup)
    assert np.isnan(jitted(X, np.array([1, 7]))).any()  # The unchecked trace must not be reused.
    with pytest.raises(
        ValueError, match=rf"^{name} at .*test_checked\.py:\d+: .*7 is out of range"
    ):
        fvjp.checked(jitted)(X, np.array([1, 7]))


def test_a_sound_program_gives_its_usual_results():
    def loss(x):
        return fvjp.Tensor(x).softmax(1).log().masked_fill(x == 0, 0.0).square().sum().data

    for transform in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(fvjp.checked(transform(loss))(X), transform(loss)(X), 1e-6)


def test_a_training_step_can_be_checked():
    optimizer = optax.sgd(0.1)
    step = fvjp.train_step(masked_root, optimizer)
    with pytest.raises(ValueError, match=place("sqrt", masked_root, "fvjp.sqrt")):
        fvjp.checked(step)(fvjp.TrainState.create(jnp.asarray(X), optimizer))
