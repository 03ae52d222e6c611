"""Ties share a maximum's gradient, NaN entries share a NaN maximum's, and sorts are stable."""

import torch


def _extreme(reduce):
    def spelled(input, dim=(), keepdim=False):
        y = reduce(input.detach(), dim, True)
        shape = reduce(input.detach(), dim, keepdim).shape
        if not input.is_floating_point():
            return y.reshape(shape)
        wins = (input == y) | input.isnan()
        shares = torch.where(wins, input, 0) / wins.sum(dim, keepdim=True)
        total = shares.sum(dim, keepdim=True)
        # The value is `y` to the last bit, and the gradient that of `total`.
        return _WithValue.apply(total, y).reshape(shape)

    return spelled


class _WithValue(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, value):
        return value.clone()

    @staticmethod
    def backward(ctx, g):
        return g, None


def _with_indices(own, reduce):
    def spelled(input, dim=None, keepdim=False, **other):
        if other or isinstance(dim, torch.Tensor):
            return own(input, other.get("other", dim))
        if dim is None:
            return own(input)
        values = _extreme(reduce)(input, dim, keepdim)
        if isinstance(dim, int):
            return values, own(input, dim, keepdim).indices
        dims = sorted(d % input.ndim for d in dim)
        rows = input.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
        return values, own(rows, -1).indices.reshape(values.shape)

    return spelled


def _sort(input, dim=-1, descending=False, stable=False):
    return torch.sort(input, dim=dim, descending=descending, stable=True)


def _topk(input, k, dim=-1, largest=True, sorted=True):
    torch.topk(input, k, dim, largest)  # For its errors.
    return [y.narrow(dim, 0, k) if y.ndim else y for y in _sort(input, dim, largest)]


def _cdist(x1, x2, p=2.0, *args, **options):
    """For `p=inf`, PyTorch's own gives each of several largest differences the whole gradient."""
    if p == torch.inf and x1.shape[-1]:
        return torch.linalg.vector_norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1)
    return torch.cdist(x1, x2, p, *args, **options)


ORACLES = {
    "cdist": _cdist,
    "amax": _extreme(torch.amax),
    "amin": _extreme(torch.amin),
    "max": _with_indices(torch.max, torch.amax),
    "min": _with_indices(torch.min, torch.amin),
    "sort": _sort,
    "argsort": lambda *args, **kwargs: _sort(*args, **kwargs).indices,
    "topk": _topk,
}
