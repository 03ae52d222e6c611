import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import Tensor


def test_a_tensor_describes_itself():
    x = fvjp.tensor(np.zeros((2, 3), np.float16))
    assert (x.shape, x.size(), x.size(-1), x.dim(), x.numel()) == ((2, 3), (2, 3), 3, 2, 6)
    assert (x.dtype, x.element_size(), x.device) == (fvjp.half, 2, jax.devices()[0])
    with pytest.raises(IndexError, match="dim 2"):
        x.size(2)


def test_repr_shows_values_and_dtype():
    shown = "Tensor([[1. , 2.5],\n        [3. , 4. ]], dtype=float32)"
    assert repr(fvjp.tensor([[1, 2.5], [3, 4]])) == shown
    assert "shape=(100, 100)" in repr(fvjp.tensor(np.zeros((100, 100))))
    assert repr(Tensor(None)) == "Tensor(None)"


def test_a_0d_tensor_formats_as_its_number():
    assert f"{fvjp.tensor(0.25):.1%} {fvjp.tensor(3)}" == "25.0% 3"
    assert f"{fvjp.tensor([3])}" == "Tensor([3], dtype=int32)"


def test_a_traced_tensor_prints():
    shown = []
    jax.make_jaxpr(lambda x: shown.append(f"{x}"))(fvjp.tensor(1.0))
    assert shown[0].startswith("Tensor(")


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        ([[1], [2]], "int64"),
        (range(3), "int64"),
        ([True], "bool"),
        (np.ones(2), "float64"),
        (np.float16(1), "float16"),
        (np.ones(2, jnp.bfloat16), "bfloat16"),
    ],
)
def test_tensor_infers_pytorchs_dtype(x64, data, dtype):
    x = fvjp.tensor(data)
    assert x.dtype == dtype and not jax.typeof(x.data).weak_type
    assert_array_equal(x, np.array(data))


def test_tensor_copies_host_data():
    source = np.ones(1024, np.float32)
    x = fvjp.tensor(source)
    source[:] = 2
    x.numpy()[:] = 3
    assert_array_equal(x, 1)


def test_tensor_passes_gradients_through_a_list_of_tensors():
    assert fvjp.grad(lambda x: fvjp.tensor([x, 2 * x, 1.0]).sum())(fvjp.tensor(1.0)).item() == 3


def test_tensor_takes_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    x = fvjp.tensor(torch.tensor([[1.5, 2], [3, 4]], dtype=torch.bfloat16, requires_grad=True).T)
    assert x.dtype == fvjp.bfloat16 and x.tolist() == [[1.5, 3], [2, 4]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: fvjp.tensor(2**31),
        lambda: fvjp.tensor([1, -(2**70)]),
        lambda: fvjp.tensor(np.array([2**40])),
        lambda: fvjp.tensor([300], dtype=fvjp.uint8),
        lambda: fvjp.tensor([3e9]).long(),
    ],
)
def test_an_integer_that_does_not_fit_is_an_error(make):
    with pytest.raises(ValueError, match="does not fit"):
        make()


@pytest.mark.parametrize("data", ["one", None, {"a": 1}])
def test_tensor_refuses_what_is_not_numbers(data):
    with pytest.raises(TypeError):
        fvjp.tensor(data)


def test_casts_give_their_dtype_and_truncate(x64):
    x = fvjp.tensor([-1.75, 0.0, 2.5])
    for name in ("half", "bfloat16", "float", "double", "short", "int", "long", "bool"):
        assert getattr(x, name)().dtype == getattr(fvjp, name)
    assert x.long().tolist() == [-1, 0, 2] and x.bool().tolist() == [True, False, True]


def test_to_takes_a_dtype_a_device_or_a_tensor():
    x, second = fvjp.tensor([1.0]), jax.devices("cpu")[1]
    moved = x.to("cpu:1", fvjp.float16)
    for y in (moved, x.to(device=second, dtype="float16"), x.to(moved)):
        assert (y.device, y.dtype) == (second, fvjp.float16)
    assert x.type(moved.dtype).dtype == fvjp.float16
    assert fvjp.grad(lambda x: x.to(fvjp.bfloat16).sum())(x).dtype == fvjp.float32
    with pytest.raises(ValueError, match="no device 'cpu:9'"):
        x.to("cpu:9")


def test_one_element_converts_to_python():
    x = fvjp.tensor([[2.5]])
    assert (x.item(), float(x), int(x), bool(x)) == (2.5, 2.5, 2, True)
    assert "abc"[fvjp.tensor(1)] == "b"
    assert np.arange(3)[fvjp.tensor([1])].shape == (1,)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        bool(fvjp.tensor([1, 2]))


def test_detach_stops_the_gradient():
    assert fvjp.grad(lambda x: x * x.detach())(fvjp.tensor(3.0)).item() == 3


def test_a_dict_of_tensors_goes_through_jit_vmap_and_scan():
    tree = {"w": fvjp.tensor([[1.0, 2.0], [3.0, 4.0]])}
    assert jax.jit(jax.vmap(lambda row: row["w"].sum()))(tree).tolist() == [3, 7]
    total, rows = jax.lax.scan(lambda s, row: (s + row["w"], row), fvjp.tensor([0.0, 0.0]), tree)
    assert total.tolist() == [4, 6] and isinstance(rows["w"], Tensor)


def test_a_dict_of_tensors_goes_through_optax():
    params = {"w": fvjp.tensor([1.0, -2.0])}
    optimizer = optax.adam(0.5)
    updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params))
    assert_allclose(optax.apply_updates(params, updates)["w"], [0.5, -1.5], rtol=1e-4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_dict_of_tensors_is_copied_and_pickled(clone):
    x = clone({"w": fvjp.tensor([1.5], dtype=fvjp.bfloat16)})["w"]
    assert isinstance(x, Tensor) and x.dtype == fvjp.bfloat16 and x.tolist() == [1.5]


def test_jnp_refuses_a_tensor_rather_than_use_its_own_gradient():
    with pytest.raises(TypeError):
        jnp.abs(fvjp.tensor(0.0))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("x.add_(1)", r"x = x\.add\(\.\.\.\)"),
        ("x.zero_()", "zeros_like"),
        ("x[0] = 1", r"x\.at\[i\]\.set"),
        ("x.data = x.data", "never changes"),
        ("x.backward()", r"fvjp\.grad"),
        ("x.requires_grad", r"fvjp\.grad"),
        ("x.requires_grad = True", r"fvjp\.grad"),
        ("x.requires_grad_()", r"fvjp\.grad"),
        ("fvjp.tensor(1.0, requires_grad=True)", r"fvjp\.grad"),
        ("fvjp.no_grad()", "detach"),
        ("fvjp.manual_seed(2)", "key"),
    ],
)
def test_mutation_and_the_tape_fail_with_the_pure_form(code, advice):
    with pytest.raises((AttributeError, TypeError), match=advice):
        exec(code, {"x": fvjp.tensor([1.0]), "fvjp": fvjp})
