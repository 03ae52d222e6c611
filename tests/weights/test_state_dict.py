import jax
import pytest
from numpy.testing import assert_allclose

import fvjp

torch = pytest.importorskip("torch")


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_state_dict_converts_both_ways(dtype):
    source, target = (network().to(getattr(torch, dtype)) for _ in range(2))
    params = fvjp.from_state_dict(source.state_dict())
    assert params["0.weight"].dtype == dtype
    target.load_state_dict(fvjp.to_state_dict(params))
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_a_state_dict_fills_a_nested_pytree_with_copies():
    module = network()[:1]
    x = torch.ones(1, 3)
    expected = module(x).detach()
    like = [fvjp.init.linear(jax.random.key(0), 3, 2)]
    params = fvjp.from_state_dict(module.state_dict(), like=like)
    module[0].weight.data.zero_()
    fvjp.to_state_dict(params)["0.weight"].zero_()
    assert_allclose(fvjp.linear(x.numpy(), **params[0]), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_weights_convert_both_ways(dtype, x64):
    source = {"z": torch.tensor([0.1 + 2j, -3j], dtype=getattr(torch, dtype)).conj()}
    params = fvjp.from_state_dict(source)
    assert params["z"].dtype == dtype and params["z"].tolist() == source["z"].tolist()
    torch.testing.assert_close(fvjp.to_state_dict(params), source, rtol=0, atol=0)


def test_what_does_not_convert_is_named():
    with pytest.raises(ValueError, match="'count' holds 1099511627776"):
        fvjp.from_state_dict({"count": torch.tensor(2**40)})
    with pytest.raises(ValueError, match=r"lacks 'w', and has the unexpected '0\.weight'"):
        fvjp.from_state_dict(network().state_dict(), like={"w": fvjp.tensor(0.0)})
    with pytest.raises(TypeError, match=r"module\.state_dict"):
        fvjp.from_state_dict(network())
