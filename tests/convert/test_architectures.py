"""A share of the architectures and of PyTorch's samples. `make converter-coverage` runs all."""

import pytest

from tests.convert import architectures


@pytest.mark.parametrize("name", ["BERT", "Mixtral", "ResNet", "T5"])
def test_the_loss_every_gradient_and_every_buffer_agree(name):
    architectures.check(name)


@pytest.mark.parametrize("name", ["CTCLoss", "ConvTranspose2d", "GRU", "MultiheadAttention"])
def test_a_sample_of_pytorchs_module_db_agrees(name):
    from tests.convert import samples  # Its tables take seconds to load.

    assert samples.check([*samples.of_module(name)][-1])
