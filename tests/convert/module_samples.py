"""The samples of PyTorch's `module_db`, in float64, in training and in evaluation."""

from typing import NamedTuple

import jax
import numpy as np
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_modules import module_db

import fvjp
from tests.convert.agreement import assert_agrees, in_fvjp, in_pytorch, torch

MODULES = {info.name.removeprefix("nn."): info for info in module_db}


class Sample(NamedTuple):
    label: str
    module: torch.nn.Module
    args: tuple
    kwargs: dict


class Packed(torch.nn.Module):
    """Holds a packed sequence's lengths, which decide shapes and so cannot be traced."""

    def __init__(self, layer, packed):
        super().__init__()
        self.layer, self.lengths = layer, packed[1:]

    def forward(self, data, *args):
        return self.layer(PackedSequence(data, *self.lengths), *args)


def samples(name):
    info = MODULES[name]
    for training in (True, False) if info.train_and_eval_differ else (True,):
        torch.manual_seed(0)
        options = {"device": "cpu", "dtype": torch.float64, "requires_grad": True}
        for number, given in enumerate(info.module_inputs_func(info, **options, training=training)):
            made, call = given.constructor_input, given.forward_input
            module = info.module_cls(*made.args, **made.kwargs).double().train(training)
            args = call.args
            if args and isinstance(args[0], PackedSequence):
                module, args = Packed(module, args[0]), (args[0].data, *args[1:])
            if info.is_lazy:
                module(*args, **call.kwargs)
            label = f"{name} {'training' if training else 'evaluation'} #{number} {given.desc}"
            yield Sample(label.strip(), module, args, call.kwargs)


def draws(sample):
    before = torch.get_rng_state()
    in_pytorch(*sample[1:])
    return not torch.equal(before, torch.get_rng_state())


def check(sample):
    """Whether the numbers could be compared. Of a sample that draws, only the shapes can be."""
    _, module, args, kwargs = sample
    with jax.enable_x64():
        if not draws(sample):
            assert_agrees(module, *args, **kwargs)
            return True
        want, got = in_pytorch(*sample[1:]), in_fvjp(fvjp.from_torch(module), args, kwargs)
    assert {n: (x.shape, x.dtype) for n, x in got.items()} == {
        n: (x.shape, x.dtype) for n, x in want.items()
    }
    assert all(np.isfinite(x).all() for x in got.values())
    return False
