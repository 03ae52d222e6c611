"""A share of the architectures and of PyTorch's samples. `make converter-coverage` runs all."""

import pytest

from tests.convert import architectures
from tests.convert.agreement import torch


@pytest.mark.parametrize("name", ["BERT", "Mixtral", "ResNet", "T5"])
def test_the_loss_every_gradient_and_every_buffer_agree(name):
    architectures.check(name)


@pytest.mark.parametrize("name", ["CTCLoss", "ConvTranspose2d", "GRU", "MultiheadAttention"])
def test_a_sample_of_pytorchs_module_db_agrees(name):
    from tests.convert import samples  # Its tables take seconds to load.

    assert samples.check([*samples.of_module(name)][-1])


@pytest.mark.parametrize("name", ["native_layer_norm", "native_batch_norm"])
def test_the_statistics_that_a_norm_returns_have_no_gradient(name):
    from tests.convert import samples

    assert samples.check(next(samples.of_op(name)))


def test_an_op_whose_shape_pytorch_finds_from_values_converts():
    from tests.convert import samples

    x = torch.tensor([[1.0, 2, 4], [3, -1, 0]], dtype=torch.float64, requires_grad=True)
    assert samples.check(samples.Sample("cov", samples.Call(torch.cov), ((x,), {}), {}))
