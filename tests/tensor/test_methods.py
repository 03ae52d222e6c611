import numpy as np
import pytest
from numpy.testing import assert_allclose

import fvjp

CALLS = [
    "x.view(6, -1)",
    "x.view(size=(4, 6))",
    "x.reshape(-1)",
    "x.reshape((4, 6))",
    "x.reshape(shape=[4, 6])",
    "x[0, 0, :1].reshape(())",
    "x.permute(2, 0, 1)",
    "x.permute(dims=(2, 0, 1))",
    "x.flip(0, 2)",
    "x.tile(2, 1)",
    "x.repeat(1, 2, 1)",
    "x[:1].expand(2, -1, 4)",
    "x[0].broadcast_to(2, 3, 4)",
    "x[:1, :1].squeeze(0, 1)",
    "x[:1, :1].squeeze(dim=0)",
    "x[:1, :1].squeeze()",
    "x.split(split_size=3, dim=2)[1]",
    "x.where(x > 9, -x)",
    "x.unfold(1, 2, 1)",
    "x.unfold(-1, 3, 2)",
    "x.unfold(0, 0, 1)",
    "x[0, 0, 1].unfold(0, 1, 1)",
    "x[0].T",
    "x.mT",
    "x + x.new_ones(3, 1) + x.new_zeros((4,)) + x.new_full((1,), 2) + x.new_tensor([3])",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_method_reads_as_in_pytorch(call):
    torch = pytest.importorskip("torch")
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    theirs = torch.tensor(values, requires_grad=True)
    expected = eval(call, {"x": theirs})
    cotangent = np.arange(expected.numel(), dtype=np.float32).reshape(expected.shape)
    expected.backward(torch.tensor(cotangent))

    found, pullback = fvjp.vjp(lambda x: eval(call, {"x": x}), fvjp.tensor(values))
    assert_allclose(found.numpy(), expected.detach().numpy(), strict=True)
    assert_allclose(pullback(cotangent)[0], theirs.grad)


def test_new_tensors_keep_the_dtype_unless_told():
    x = fvjp.tensor([1.0], dtype=fvjp.bfloat16)
    assert x.new_zeros(2).dtype == fvjp.bfloat16 and x.new_ones(2, dtype=fvjp.bool).dtype == bool


@pytest.mark.parametrize("call", ["x.unfold(0, 4, 1)", "x.unfold(0, 1, 0)", "x.permute(0, dims=0)"])
def test_bad_arguments_are_refused_under_the_methods_name(call):
    with pytest.raises((ValueError, TypeError), match=call[2 : call.index("(")]):
        eval(call, {"x": fvjp.tensor([1.0, 2.0, 3.0])})
