import operator

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import Tensor

FLOATS = np.float32([[1.5, 2.0], [0.5, 7.0]]), np.float32([[-2.0, 2.0], [3.0, -0.75]])
INTEGERS = np.int32([[12, 5], [-7, 0]]), np.int32([[3, 1], [2, 4]])
NUMERIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", NUMERIC + COMPARISONS + BITWISE)
def test_an_operator_takes_any_array_or_a_scalar_on_either_side(name):
    apply = getattr(operator, name)
    a, b = INTEGERS if name in BITWISE else FLOATS
    cases = [(a, b, other) for other in (fvjp.tensor, jnp.asarray, np.asarray)]
    if name != "matmul":
        cases += [(a[0, 0], b, np.generic.item), (a, b[0, 0], np.generic.item)]
    for left, right, other in cases:
        results = [apply(other(left), fvjp.tensor(right))] if right.ndim else []
        results += [apply(fvjp.tensor(left), other(right))] if left.ndim else []
        for result in results:
            assert isinstance(result, Tensor) and result.dtype == apply(left, right).dtype
            assert_allclose(result, apply(left, right), rtol=1e-6)


def test_a_numpy_scalar_leaves_the_operator_to_the_tensor():
    assert isinstance(np.float32(2) * fvjp.tensor([1.0]), Tensor)


def test_unary_operators():
    x = fvjp.tensor([-1, 2])
    assert [y.tolist() for y in (+x, -x, abs(x), ~x)] == [[-1, 2], [1, -2], [1, 2], [0, -3]]
    assert (~(x > 0) & True).tolist() == [True, False]


def test_operators_use_fvjps_gradients():
    assert fvjp.grad(abs)(fvjp.tensor(0.0)).item() == 0


def test_bitwise_operators_refuse_floats():
    with pytest.raises(TypeError, match="must hold integers or bools"):
        fvjp.tensor([1.0]) & 1


def test_other_types_are_unequal_and_cannot_be_added():
    x = fvjp.tensor([1.0])
    assert operator.eq(x, None) is False and operator.ne(x, "x") is True
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "x"
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_augmented_assignment_rebinds():
    x = original = fvjp.tensor([1.0])
    x += 1
    assert (x.item(), original.item()) == (2, 1)


def test_a_tensor_is_a_sequence_of_its_rows():
    x = fvjp.tensor(FLOATS[0])
    assert len(x) == 2 and 7 in x and 8 not in x
    assert [row.tolist() for row in x] == FLOATS[0].tolist()
    assert_array_equal(x[x > 1], [1.5, 2, 7])
    for use in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            use(x[0, 0])
