"""PyTorch as the reference."""

import linecache
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from benchmarks.checker_port import port, weights_of
from benchmarks.checker_rules.entry import X, normal
from tests.check.pinned import assert_gradients, compare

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


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return 3 * g * x * x.abs()


def test_a_functions_own_backward_is_blamed_where_the_port_is_right():
    (finding,) = compare(lambda x: x**3, X, against=Cube).findings
    assert finding.message.startswith("PyTorch's own gradient of x is wrong")
    assert [rule.name for rule in finding.rules] == ["Cube"]


def test_a_functions_own_backward_is_checked_in_a_converted_model_that_shares_it():
    class Model(torch.nn.Linear):
        def forward(self, x):
            return Cube.apply(super().forward(x))

    torch.manual_seed(0)
    module = Model(4, 2)
    report = compare(fvjp.from_torch(module), X, against=module, search=False)
    assert [rule.name for rule in report.findings[0].rules] == ["Cube"]
    assert compare(fvjp.from_torch(module), X, against=module, search=False, trust=["Cube"]).ok


def test_a_converted_model_passes_and_the_module_keeps_its_statistics():
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2), torch.nn.ReLU(True)
    )
    assert_gradients(fvjp.from_torch(module), X, against=module, search=False)
    assert not module[1].running_mean.any() and module[0].weight.grad is None


def test_complex_arguments_are_compared():
    assert_gradients(
        lambda z: z * jnp.exp(z), X + 0.5j, against=lambda z: z * z.exp(), search=False
    )
    assert not compare(lambda z: z * z, X + 0.5j, against=lambda z: z * z.detach(), search=False).ok


@pytest.fixture(scope="module")
def llama():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        **sizes,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        initializer_range=0.3,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("fvjp.check.survey.ports.MOST_ENTRIES", 0)
    monkeypatch.setattr("fvjp.check.port.lending.SMALL", 16)


def compare_llama(module, fault):
    ids = np.array([[3, 1, 4, 1, 5]])
    return compare(
        port(module.config, fault, 1), weights_of(module), ids, against=module, budget=np.inf
    )


def test_a_right_port_passes_although_both_sides_cast_to_float32(llama):
    report = compare_llama(llama, "none")
    assert report.ok, report
    assert report.first_difference is None


def test_the_layer_with_a_wrong_rotation_is_named_with_the_ports_line(llama, as_if_large):
    report = compare_llama(llama, "rotation")
    found = report.first_difference
    assert (found.path, found.kind, found.op) == (
        "model.layers.1.self_attn",
        "value",
        "scaled_dot_product_attention",
    )
    assert "scaled_dot_product_attention" in linecache.getline(*line_of(found.source))
    assert report.findings[0].result == "result.logits"


def line_of(source):
    file, _, line = source.rpartition(":")
    return file, int(line)


def test_where_the_values_agree_the_submodule_with_a_wrong_gradient_is_named(llama, as_if_large):
    report = compare_llama(llama, "norm")
    assert (report.first_difference.path, report.first_difference.kind) == (
        "model.layers.1.input_layernorm",
        "gradient",
    )
    assert len(str(report).splitlines()) <= 24
    assert compare_llama(llama, "none").ok


def test_a_port_may_fuse_submodules_scan_over_them_and_have_another_layout():
    torch.manual_seed(0)
    blocks = [torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()) for _ in range(3)]
    layers = [
        np.stack([getattr(b[0], name).detach() for b in blocks]) for name in ("weight", "bias")
    ]
    layers[1][2] += 0.1

    @jax.custom_jvp
    def fused(h, weight, bias):
        return jnp.tanh(weight @ h + bias[:, None])

    fused.defjvp(partial(jax.jvp, fused.fun))

    def transposed(x):
        return jax.lax.scan(lambda h, layer: (fused(h, *layer), None), x.T, layers)[0].T

    report = compare(transposed, X, against=torch.nn.Sequential(*blocks), search=False)
    assert (report.first_difference.path, report.first_difference.op) == ("2.0", "fused")


def test_a_large_original_that_works_in_place_leaves_the_users_array_alone(as_if_large):
    def halved(x):
        x.data.div_(2)
        return x.sin()

    x = jnp.asarray(normal(8, 8))
    assert not compare(jnp.sin, x, against=halved).ok
    np.testing.assert_array_equal(x, normal(8, 8))
