"""Dropout takes its mask from a JAX key, where PyTorch has a global seed."""

import jax
import numpy as np
import torch


def _masked(x, p, training, key, shape):
    if not training:
        return x
    keep = np.array(jax.random.bernoulli(key, np.float32(1 - p), shape))
    return x * torch.tensor(keep) / (1 - p) if p < 1 else x * 0


def dropout(x, p=0.5, training=True, *, key=None):
    return _masked(x, p, training, key, x.shape)


def dropout2d(x, p=0.5, training=True, *, key=None):
    return _masked(x, p, training, key, x.shape[:2] + (1,) * (x.ndim - 2))


ORACLES = {"dropout": dropout, "dropout2d": dropout2d}
