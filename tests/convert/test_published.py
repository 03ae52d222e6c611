"""Five published checkpoints, converted, against themselves in PyTorch."""

import numpy as np
import pytest

import fvjp
from benchmarks.models.converted import PUBLISHED
from tests.convert.agreement import in_fvjp, in_pytorch, torch

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def errors(found, exact):
    """Each tensor's distance as a share of its size. A tiny gradient counts as a larger one."""
    sizes = {name: np.linalg.norm(x) for name, x in exact.items()}
    floor = max(size for name, size in sizes.items() if name.startswith("gradient")) / 1000
    return {
        name: np.linalg.norm(found[name] - x) / max(sizes[name], floor * ("gradient" in name), 1e-9)
        for name, x in exact.items()
    }


class StayingWide(torch.overrides.TorchFunctionMode):
    """transformers casts to float32 for its norms and its loss. An oracle that did so would share
    PyTorch's own rounding errors there, and count them against fvjp."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        is_cast = function in (torch.Tensor.float, torch.Tensor.to)
        narrows = is_cast and (args[0].dtype, result.dtype) == (torch.float64, torch.float32)
        return args[0] if narrows else result


@pytest.mark.models
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_loss_gradients_and_buffers_are_as_near_the_exact_ones_as_pytorchs(name):
    model = PUBLISHED[name]
    module = model.load(**NO_DROPOUT if model.has_dropout else {})
    arrays = model.batch(np.random.default_rng(0), 2, 224 if "Image" in model.task else 16)
    batch = {name: torch.tensor(x) for name, x in arrays.items()}
    ours, theirs = in_fvjp(fvjp.from_torch(module), (), batch), in_pytorch(module, (), batch)
    wide = {name: x.double() if x.is_floating_point() else x for name, x in batch.items()}
    with StayingWide():
        exact = in_pytorch(module.double(), (), wide)
    assert ours.keys() == exact.keys()
    ours, theirs = (max(errors(found, exact).values()) for found in (ours, theirs))
    print(f"{name}: the worst error is {ours:.0e}, and PyTorch's {theirs:.0e}")
    assert ours < 4 * theirs
