"""Between convolutions, images stay channels last."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp._core.kernel import bodies_of
from tests.backends.comparing import assert_agree

RANDOM = np.random.default_rng(0)
X, FIRST, SECOND = (
    RANDOM.standard_normal(shape, np.float32)
    for shape in [(2, 3, 9, 11), (5, 3, 3, 3), (4, 7, 3, 3)]
)


def network(weights, x):
    x = fvjp.conv2d(x, weights[0], padding=1)
    x = fvjp.add(fvjp.gelu(fvjp.batch_norm(x, None, None, training=True)), fvjp.relu(x))
    x = fvjp.mul(fvjp.relu6(fvjp.group_norm(x, 1)), fvjp.mean(x, (2, 3), keepdim=True))
    x = fvjp.cat([fvjp.hardswish(x), fvjp.tanh(fvjp.split(x, 2, 1)[1])], 1)
    x = fvjp.interpolate(fvjp.avg_pool2d(x, 2), (7, 13), mode="bilinear")
    x = fvjp.pad(x, (2, 0, 1, 2), mode="reflect")
    return fvjp.conv2d(fvjp.pad(x, (1, 2, 0, 1)), weights[1])


def gradient(platform):
    with bodies_of(platform):
        found = jax.grad(lambda *xs: jnp.sin(network(*xs) / 9).sum(), (0, 1))
        return jax.jit(found).lower((FIRST, SECOND), X).compile()


def test_the_layout_changes_no_gradient():
    assert_agree(*(gradient(each)((FIRST, SECOND), X) for each in ("cpu", None)), 2e-5, "")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the layout is the CPU's")
def test_no_image_inside_the_network_is_stored_in_pytorchs_layout():
    entry = gradient("cpu").as_text().partition("ENTRY")[2]
    assert not re.findall(r"f32\[2,[57],\d+,\d+\]\{3,2,1,0\}", entry)
