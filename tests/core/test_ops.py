"""What every op does with its arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fvjp
from fvjp._core import OPS
from fvjp._samples import SAMPLES
from tests.shares import one_in

X = np.arange(6, dtype="float32").reshape(2, 3)


def test_the_result_is_a_tensor_if_any_argument_is():
    assert isinstance(fvjp.add(X, 1), jax.Array)
    assert isinstance(fvjp.add(X, other=fvjp.tensor(1.0)), fvjp.Tensor)
    assert isinstance(fvjp.max(fvjp.tensor(X), 1).indices, fvjp.Tensor)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.ones(1, "float16"), 2.0, "float16"),
        (np.ones(1, "int8"), 2, "int8"),
        (np.ones(1, "int32"), 2.0, "float32"),
        (np.ones(1, "bool"), 2, "int64"),
        (np.ones(1, "int64"), np.ones(1, "float16"), "float16"),
        (np.ones(1, "float32"), np.ones((), "float64"), "float32"),
        (np.ones(1, "int32"), np.ones((), "float64"), "float64"),
        (np.ones(1, "float16"), np.ones(1, jnp.bfloat16), "float32"),
        (np.ones(1, "uint8"), np.ones(1, "int8"), "int16"),
    ],
)
def test_types_promote_as_in_pytorch(a, b, expected, x64):
    assert fvjp.mul(a, b).dtype == fvjp.mul(b, a).dtype == expected


def test_a_new_scalar_does_not_compile_anew(caplog):
    fvjp.mul(X, 0.5)
    with jax.log_compiles():
        assert_array_equal(fvjp.mul(X, 0.25), X / 4)
    assert not caplog.records


def test_a_numpy_number_may_be_a_factor():
    assert_array_equal(fvjp.add(X, X, alpha=np.float32(0.5)), 1.5 * X)


def test_options_may_be_numpy_numbers_or_known_tensors():
    for dim in (np.int64(1), jnp.array(1), fvjp.tensor([1]), [np.int32(1)], range(1, 2)):
        assert_array_equal(fvjp.sum(X, dim), [3, 12])
    assert_array_equal(fvjp.sum(X, axis=1, keepdims=True, out=None), [[3], [12]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fvjp.sum(X, 2), IndexError, "^sum: dim 2 is out of range"),
        (lambda: fvjp.var_mean(X, (0, -2)), ValueError, "^var_mean: dim .* twice"),
        (lambda: fvjp.sum(X, 1.0), TypeError, "^sum: dim must be an int or"),
        (lambda: fvjp.sum([1.0]), TypeError, "^sum: input must be a tensor, not a sequence"),
        (lambda: fvjp.sum(None), TypeError, "^sum: input must be a tensor, not None"),
        (lambda: fvjp.sum(X, out=X), TypeError, "^sum: out= is not supported"),
        (lambda: fvjp.sum(X, layout=1), TypeError, "^sum: layout= is not supported"),
        (lambda: fvjp.arange(3, dtype="complex64"), TypeError, "^arange: dtype must be real"),
        (lambda: fvjp.relu(X * 1j), TypeError, "^relu: input must be real, not complex"),
        (lambda: fvjp.clamp(X, max=1j), TypeError, "^clamp: max must be real, not complex"),
        (lambda: fvjp.exp(X, X), TypeError, r"^exp: got 2 positional arguments"),
        (lambda: fvjp.exp(X, requires_grad=True), TypeError, "fvjp.grad"),
        (lambda: jax.jit(fvjp.sum)(X, 1), TypeError, "^sum: dim must be known while tracing"),
        (lambda: fvjp.mse_loss(X, X, reduction="avg"), ValueError, "'none' or 'mean' or 'sum'"),
        (lambda: fvjp.sum(np.array([2**40])), ValueError, "does not fit int32"),
        (lambda: fvjp.add(X, X.T), ValueError, r"^add: .*\(2, 3\).*\(3, 2\) do not broadcast"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_arrays_on_different_devices_get_jaxs_own_error():
    a, b = (jax.device_put(X, device) for device in jax.devices("cpu")[:2])
    with pytest.raises(ValueError, match="incompatible devices"):
        fvjp.add(a, b)


UNSTABLE = [jax.export.DisabledSafetyCheck.custom_call("cuhybrid_eig_real")]
"""`linalg.eig` lowers for a GPU, to a call that JAX does not promise to keep."""


@pytest.mark.parametrize("name", one_in(4, OPS, "export"))
def test_every_op_exports_for_a_gpu(name):
    function, arrays = SAMPLES[name][0].build()

    def forward_and_backward(*xs):
        results, pullback = jax.vjp(function, *xs)
        return pullback(jax.tree.map(as_cotangent, results)), results

    with jax.numpy_dtype_promotion("strict"):
        step = jax.jit(forward_and_backward)
        exported = jax.export.export(step, platforms=["cuda"], disabled_checks=UNSTABLE)(*arrays)
    assert exported.platforms == ("cuda",)
    grads = exported.out_avals[: len(arrays)]
    assert [(g.shape, g.dtype) for g in grads] == [(x.shape, x.dtype) for x in arrays]


def as_cotangent(y):
    return y if jnp.issubdtype(y.dtype, jnp.inexact) else np.zeros(y.shape, jax.dtypes.float0)
