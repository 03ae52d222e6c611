"""PyTorch's own samples in float64: its `module_db`, and its `op_db` as modules of one call."""

import re
from typing import NamedTuple

import jax
import numpy as np
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode

import fvjp
from tests.convert.agreement import assert_agrees, in_fvjp, in_pytorch, torch

MODULES = {info.name.removeprefix("nn."): info for info in module_db}
_NOT_DENSE_ON_A_CPU = "sparse|jiterator|chalf"
OPS = {
    f"{info.name}.{info.variant_test_name}".rstrip("."): info
    for info in op_db
    if torch.float64 in info.supported_dtypes("cpu") or torch.int64 in info.supported_dtypes("cpu")
    if not info.has_nondeterministic_output and not re.search(_NOT_DENSE_ON_A_CPU, info.name)
}
SAMPLES_OF_AN_OP = 3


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


def of_module(name):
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


class Call(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = lambda *args, **kwargs: op(*args, **kwargs)

    def forward(self, args, kwargs):
        return self.op(*args, **kwargs)


def of_op(name):
    """A few of them, spread evenly."""
    info = OPS[name]
    is_float = torch.float64 in info.supported_dtypes("cpu")
    dtype, is_varied = (torch.float64, info.supports_autograd) if is_float else (torch.int64, False)
    torch.manual_seed(0)
    found = list(enumerate(info.sample_inputs("cpu", dtype, requires_grad=is_varied)))
    for number, given in found[:: -max(len(found) // SAMPLES_OF_AN_OP, 1)][:SAMPLES_OF_AN_OP]:
        args = (given.input, *given.args), given.kwargs
        yield Sample(f"{name} #{number}", Call(info.op), args, {})


class Draws(TorchDispatchMode):
    """Notes a move of the generator, also in an op that `op_db` seeds and restores it around."""

    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        self.seen |= not torch.equal(before, torch.get_rng_state())
        return result


def draws(sample):
    with Draws() as noted:
        in_pytorch(*sample[1:])
    return noted.seen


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
