"""Ops on complex numbers for which PyTorch has no gradient, or a wrong one."""

import torch
import torch.nn.functional as F


def silu(input, **options):
    return input * input.sigmoid() if input.is_complex() else F.silu(input, **options)


def nan_to_num(input, *args, **options):
    if input.is_complex():
        return torch.view_as_complex(torch.view_as_real(input).nan_to_num(*args, **options))
    return input.nan_to_num(*args, **options)


def embedding(input, weight, *args, **options):
    if weight.is_complex():
        parts = (F.embedding(input, part, *args, **options) for part in (weight.real, weight.imag))
        return torch.complex(*parts)
    return F.embedding(input, weight, *args, **options)


def polar(abs, angle):
    # PyTorch takes the direction from the result, which loses it at 0 and reverses it below.
    return torch.complex(abs * angle.cos(), abs * angle.sin())


ORACLES = {f.__name__: f for f in (silu, nan_to_num, embedding, polar)}
