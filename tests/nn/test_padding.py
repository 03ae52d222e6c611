import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fvjp
from tests.oracles import assert_same, jax_results, torch, torch_results


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1, max_size=2))
def test_any_padding_is_pytorchs(mode, x64, pairs):
    x, pad = np.random.default_rng(0).standard_normal((2, 4, 5)), sum(pairs, ())
    want = torch_results(lambda x: torch.nn.functional.pad(x, pad, mode), [x])
    assert_same(jax_results(lambda x: fvjp.pad(x, pad, mode))([x]), want)


def test_a_traced_value_gets_the_borders_gradient():
    grad = jax.grad(lambda value: fvjp.pad(jnp.ones((2, 3)), (1, -1, 0, 1), value=value).sum())
    assert grad(0.5) == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (((1,),), "pairs"),
        (((-2, -2),), "cuts off more"),
        (((3, 0), "reflect"), "at most 2, not 3"),
        (((0, 4), "circular"), "at most 3, not 4"),
        (((1, 1, 1, 1), "replicate"), "follow one or two others"),
        (((1, 1), "reflect", 1.0), "constant padding only"),
        (((1, 1), "edge"), "mode must be"),
    ],
)
def test_bad_padding_is_refused(options, cause):
    with pytest.raises(ValueError, match=f"^pad: .*{cause}"):
        fvjp.pad(np.ones((2, 3)), *options)
