"""The elementwise ops whose gradient is not quite PyTorch's."""

import torch


def hardsigmoid(x):
    """PyTorch's own has a float32 1/6 in its gradient, even in float64."""
    return torch.nn.functional.relu6(x + 3) / 6


def hypot(a, b):
    """PyTorch's own has a NaN gradient at the origin."""
    at_origin = (a == 0) & (b == 0)
    return torch.where(at_origin, 0, torch.hypot(a, torch.where(at_origin, 1, b)))


ORACLES = {"hardsigmoid": hardsigmoid, "hypot": hypot}
