"""True gradients where PyTorch has none or a wrong one, and a stable order among ties."""

import torch

from tests.oracles.elementwise import pow
from tests.oracles.indexing import _written, scatter_reduce


def floor_divide(input, other):
    return torch.div(input, other, rounding_mode="floor")


def float_power(input, exponent):
    dtype = torch.float_power(input, exponent).dtype
    return pow(*(x.to(dtype) if torch.is_tensor(x) else x for x in (input, exponent)))


def _as_tensor(predicate):
    return lambda *args, **kwargs: torch.tensor(predicate(*args, **kwargs))


def heaviside(input, values):
    step = torch.heaviside(input.detach(), values.detach())
    return torch.where(input == 0, values, step)


def put(input, index, source, accumulate=False):
    if accumulate:
        return input.put(index, source, True)
    return _written(lambda x, entries: x.put(index, entries), input, source)


def index_copy(input, dim, index, source):
    return _written(lambda x, entries: x.index_copy(dim, index, entries), input, source)


def index_fill(input, dim, index, value):
    """PyTorch's own counts a slice twice that is named from both ends."""
    is_filled = torch.zeros_like(input, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(is_filled, torch.as_tensor(value, dtype=input.dtype), input)


def index_reduce(input, dim, index, source, reduce, *, include_self=True):
    x, source = torch.atleast_1d(input, source)
    each = index.long().view(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand(source.shape)
    return scatter_reduce(x, dim, each, source, reduce, include_self=include_self).view(input.shape)


def _assigning(part):
    """PyTorch's own scatters to a part have no complex gradient."""

    def scatter(input, src, *args, **kwargs):
        y = input.clone()
        part(y, *args, **kwargs).copy_(src)
        return y

    return scatter


ORACLES = {
    **{f.__name__: f for f in (floor_divide, float_power, heaviside)},
    **{f.__name__: f for f in (index_copy, index_fill, index_reduce)},
    "Tensor.put": put,
    "slice_scatter": _assigning(torch.ops.aten.slice.Tensor),
    "select_scatter": _assigning(torch.select),
    "equal": _as_tensor(torch.equal),
    "allclose": _as_tensor(torch.allclose),
}
