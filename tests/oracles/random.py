"""fvjp draws from a JAX key, where PyTorch has a global seed.

Each oracle is PyTorch's own function, with JAX's draws in place of its generator's.
"""

from unittest import mock

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import fvjp

aten = torch.ops.aten


def _drawn(draw, key, like, dtype=None, **options):
    dtype = dtype or str(like.dtype).removeprefix("torch.")
    return torch.tensor(np.array(draw(key, tuple(like.shape), dtype, **options))).to(like.dtype)


def _gumbel(key, like):
    return _drawn(jax.random.gumbel, key, like, "float32", mode="high")


def _bernoulli(key, p, like, **options):
    drawn = jax.random.bernoulli(key, np.float32(p), tuple(like.shape), **options)
    return torch.tensor(np.array(drawn)).to(like.dtype)


def _integers(key, low, high, like):
    upper, lower = np.array(jax.random.bits(key, (2, like.numel()), "uint32")).tolist()
    found = [low + ((a << 32 | b) * (high - low) >> 64) for a, b in zip(upper, lower)]
    return torch.tensor(found, dtype=like.dtype).reshape(like.shape)


class DrawingFrom(TorchDispatchMode):
    """Replaces the result of each of PyTorch's primitive draws."""

    def __init__(self, key, uniform_dtype):
        super().__init__()
        self.key, self.uniform_dtype = key, uniform_dtype

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        y, key = func(*args, **(kwargs or {})), self.key
        match func.overloadpacket:
            case aten.rand | aten.rand_like if y.is_complex():
                parts = _drawn(jax.random.uniform, key, torch.stack([y.real, y.imag]))
                return torch.complex(*parts)
            case aten.rand | aten.rand_like:
                return _drawn(jax.random.uniform, key, y, self.uniform_dtype)
            case aten.randn | aten.randn_like:
                return _drawn(jax.random.normal, key, y)
            case aten.normal:
                mean, std = (*args, 1.0)[:2]
                return mean + std * _drawn(jax.random.normal, key, y)
            case aten.randint:
                return _integers(key, *(0, *args)[-3:-1], y)
            case aten.randperm:
                bits = np.array(jax.random.bits(key, (2, len(y)), "uint32"))
                return torch.tensor(np.lexsort(bits[::-1])).to(y.dtype)
            case aten.bernoulli:
                return _bernoulli(key, args[0].numpy(force=True), y, mode="high")
            case aten.bernoulli_:
                return y.copy_(_bernoulli(key, (*args, 0.5)[1], y))
            case aten.exponential_:
                return y.copy_(torch.exp(-_gumbel(key, y)))
        return y


def keyed(function, uniform_dtype=None):
    def call(*args, key=None, **kwargs):
        with DrawingFrom(key, uniform_dtype):
            return function(*args, **kwargs)

    return call


def rrelu(x, lower=1 / 8, upper=1 / 3, training=False, *, key=None):
    y = F.rrelu(x, lower, upper)
    if not training:
        return y
    slopes = lower + (upper - lower) * _drawn(jax.random.uniform, key, x, "float32")
    return torch.where(x > 0, x, slopes * x)


def _walk(key, weights, count):
    """Halves the categories until one is left, taking each half by its share of the weight."""
    depth = (weights.shape[1] - 1).bit_length()
    found = np.zeros((len(weights), count), np.int64)
    for level in range(depth):
        u = np.array(jax.random.uniform(jax.random.fold_in(key, level), found.shape, "float32"))
        half = 2 ** (depth - 1 - level)
        for at, start in np.ndenumerate(found):
            rest = weights[at[0], start:]
            found[at] += half * (u[at] * rest[: 2 * half].sum() >= rest[:half].sum())
    return torch.tensor(found)


def multinomial(x, num_samples, replacement=False, *, key):
    shape = torch.multinomial(x, num_samples, replacement).shape
    weights = torch.atleast_2d(x.detach())
    if replacement or num_samples == 1:
        return _walk(key, weights.numpy(), num_samples).reshape(shape)
    # PyTorch's own way: the largest weights, once each is divided by an exponential draw.
    return (weights / torch.exp(-_gumbel(key, weights))).topk(num_samples).indices.reshape(shape)


def multi_head_attention_forward(*args, dropout_key=None, **kwargs):
    def dropout(weights, p):
        # With the identity for its values, fvjp's attention shows which weights it keeps.
        heads, queries, keys = weights.shape
        q, k = np.zeros((heads, queries, 1)), np.zeros((heads, keys, 1))
        kept = fvjp.scaled_dot_product_attention(q, k, np.eye(keys), None, p, key=dropout_key) != 0
        return weights * torch.tensor(np.array(kept)) / (1 - p)

    with mock.patch.object(F, "dropout", dropout):
        return F.multi_head_attention_forward(*args, **kwargs)


_FACTORIES = ("rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal")
_LAYERS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")

ORACLES = {
    **{name: keyed(getattr(torch, name)) for name in (*_FACTORIES, "bernoulli")},
    **{
        name: keyed(getattr(F, name))
        for name in (*_LAYERS, "feature_alpha_dropout", "gumbel_softmax")
    },
    "fractional_max_pool2d": keyed(F.fractional_max_pool2d, "float32"),
    "fractional_max_pool3d": keyed(F.fractional_max_pool3d, "float32"),
    "multinomial": multinomial,
    "multi_head_attention_forward": multi_head_attention_forward,
    "rrelu": rrelu,
}
