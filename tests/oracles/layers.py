"""Layers whose gradient in PyTorch is not the true one."""

import torch
import torch.nn.functional as F


def _unpool(name):
    """As a gather: unpool the entries' numbers to see which of them stay."""

    def unpool(input, *args, **kwargs):
        numbers = torch.arange(1, input.numel() + 1, dtype=torch.float64).view(input.shape)
        places = getattr(F, name)(numbers, *args, **kwargs).long()
        return F.pad(input.flatten(), (1, 0))[places]

    return unpool


def pdist(input, p=2.0):
    """Tied entries share the gradient of the largest difference."""
    if p != torch.inf:
        return F.pdist(input, p)
    first, second = torch.triu_indices(len(input), len(input), 1)
    return torch.linalg.vector_norm(input[first] - input[second], p, -1)


ORACLES = {"pdist": pdist, **{f"max_unpool{n}d": _unpool(f"max_unpool{n}d") for n in (1, 2, 3)}}
