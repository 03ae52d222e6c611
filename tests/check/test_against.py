"""PyTorch as the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from benchmarks.checker_rules.entry import X, normal
from fvjp.check import assert_gradients, compare

torch = pytest.importorskip("torch")
F = torch.nn.functional


def test_a_faithful_port_passes_ties_included():
    def model(library):
        def loss(params, images, labels):
            hidden = library.relu(library.conv2d(images, params["filters"], padding=1))
            features = library.max_pool2d(hidden, 2).flatten(1)
            return library.cross_entropy(library.linear(features, params["weight"]), labels)

        return loss

    params = {"filters": normal(2, 1, 3, 3), "weight": normal(3, 8)}
    images = fvjp.tensor(normal(2, 1, 4, 4, seed=1))
    assert_gradients(model(fvjp), params, images, np.array([0, 2]), against=model(F))


def test_another_convention_at_a_tie_is_reported():
    report = compare(lambda x: jnp.max(x, 1), X, against=lambda x: x.max(1))
    assert [finding.kind for finding in report.findings] == ["kink"]
    assert_gradients(lambda x: fvjp.amax(x, 1), X, against=lambda x: x.amax(1))


def test_another_value_is_reported():
    report = compare(jax.nn.gelu, X, against=F.gelu)
    assert report.findings[0].message == "The value differs from PyTorch's on the example."


def test_another_gradient_is_reported():
    report = compare(lambda x: x * x, X, against=lambda x: x * x.detach())
    assert "factor of 2" in report.findings[0].cause


def test_a_nan_that_pytorch_does_not_have_is_reported():
    report = compare(jnp.linalg.norm, X, against=torch.linalg.norm)
    assert [finding.kind for finding in report.findings] == ["nan"]


def test_another_shape_is_reported():
    assert "[(4, 3)]" in compare(jnp.sin, X, against=lambda x: x.sin().T).findings[0].message


def test_a_module_with_float32_weights_is_taken():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Tanh())
    weight, bias = (p.detach().numpy() for p in module.parameters())
    assert_gradients(lambda x: fvjp.tanh(fvjp.linear(x, weight, bias)), X, against=module)


def test_a_pytorch_function_that_raises_is_an_error():
    with pytest.raises(ValueError, match="the PyTorch function raised"):
        compare(jnp.sin, X, against=lambda x: x @ x)
