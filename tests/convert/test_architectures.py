"""Whole models agree with PyTorch. `make convert-coverage` runs them all."""

import pytest

from tests.convert.agreement import assert_agrees
from tests.convert.architectures import build


@pytest.mark.parametrize("name", ["BERT", "LoRA", "Mixtral", "ResNet", "T5"])
def test_the_loss_every_gradient_and_every_buffer_agree(name):
    module, batch = build(name)
    assert_agrees(module, tolerance=2e-4, **batch)
