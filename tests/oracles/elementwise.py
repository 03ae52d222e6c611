"""The elementwise ops whose gradient is not quite PyTorch's."""

import torch


def hardsigmoid(x):
    """PyTorch's own has a float32 1/6 in its gradient, even in float64."""
    return torch.nn.functional.relu6(x + 3) / 6


def hypot(a, b):
    """PyTorch's own has a NaN gradient at the origin."""
    at_origin = (a == 0) & (b == 0)
    return torch.where(at_origin, 0, torch.hypot(a, torch.where(at_origin, 1, b)))


def clamp(input, min=None, max=None):
    """PyTorch's own gives neither bound the gradient where `input < min == max`."""
    y = torch.clamp(input, min, max)
    both = torch.is_tensor(min) and torch.is_tensor(max)
    return torch.where((input < min) & (min == max), max, y) if both else y


def pow(input, exponent):
    """PyTorch's own has a mixed second derivative of 0 at exponent 0, where it is `1/input`."""
    y = torch.pow(input, exponent)
    if not (torch.is_tensor(input) and torch.is_tensor(exponent) and y.is_floating_point()):
        return y
    smooth = (input > 0) & input.isfinite() & ((exponent == 0) | (exponent == 1))
    return torch.where(smooth, (exponent * torch.where(smooth, input, 1).log()).exp(), y)


ORACLES = {f.__name__: f for f in (hardsigmoid, hypot, clamp, pow)}
