"""Scatters that give no gradient to an entry that was overwritten, where PyTorch gives one."""

import torch


def _written(write, input, src):
    """`write(input, src)`, as a gather: write the entries' numbers to see which of them stay."""
    pool = torch.cat([input.flatten(), src.flatten()])
    first, second = torch.arange(len(pool)).split([input.numel(), src.numel()])
    return pool[write(first.view(input.shape), second.view(src.shape))]


def scatter(input, dim, index, src=None, *, value=None, reduce=None):
    if not torch.is_tensor(src):
        src = input.new_full(index.shape, value if src is None else src)
    if reduce:
        return scatter_reduce(input, dim, index, src, {"add": "sum", "multiply": "prod"}[reduce])
    return _written(lambda x, entries: x.scatter(dim, index, entries), input, src)


def scatter_add(input, dim, index, src):
    return scatter_reduce(input, dim, index, src, "sum")


def scatter_reduce(input, dim, index, src, reduce, *, include_self=True):
    # PyTorch's backward fails for a source that is larger than the index.
    src = src[tuple(map(slice, index.shape))]
    if reduce == "sum" and include_self:  # Only this spelling has a complex backward.
        return input.scatter_add(dim, index, src)
    if reduce in ("amax", "amin") and not include_self and input.is_floating_point():
        # PyTorch's backward counts an entry that is left out in a tie, and loses its share.
        input = input.scatter(dim, index, -torch.inf if reduce == "amax" else torch.inf)
    return input.scatter_reduce(dim, index, src, reduce, include_self=include_self)


def index_put(input, indices, values, accumulate=False):
    if accumulate:
        return input.index_put(indices, values, True)
    return _written(lambda x, entries: x.index_put(indices, entries), input, values)


ORACLES = {f.__name__: f for f in (scatter, scatter_add, scatter_reduce, index_put)}
