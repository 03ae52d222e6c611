"""cuDNN's flash attention, through `jax.nn.dot_product_attention`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fvjp._core import wide
from fvjp._ops.layers.attention_scores import Operands, Options

_MOST_DRAWS = 1 << 28
"""With dropout. Their mask then takes a gigabyte, while this one call lasts."""


def largest_head() -> int:
    """The head size up to which this machine's GPUs have the kernels: from Ampere on."""
    try:
        capability = float(jax.local_devices(backend="cuda")[0].compute_capability)
    except RuntimeError:  # There is no NVIDIA GPU.
        return 0
    return 256 if capability >= 9 else 128 if capability >= 8 else 0


def applies(x: Operands, options: Options) -> bool:
    (length, size), (keys, value_size) = x.q.shape[-2:], x.v.shape[-2:]
    return (
        x.q.dtype in (jnp.bfloat16, jnp.float16)
        and (x.dropout is None or math.prod(x.q.shape[:-1]) * keys <= _MOST_DRAWS)
        # cuDNN gives NaN or a wrong gradient for the -inf and the huge numbers of an additive mask.
        and (x.mask is None or x.mask.dtype == bool)
        and min(length, keys) > 1
        and (length == keys or not options.causal)
        and options.scale > 0
        and size == value_size
        and size % 8 == 0
        and 0 < size <= largest_head()
    )


def _attend(q: Array, k: Array, v: Array, mask: Array | None, options: Options) -> Array:
    shape, keys = q.shape, k.shape[-2]
    q, k, v = (_even(_one_batch_dim(x), 2).swapaxes(1, 2) for x in (q, k, v))
    if mask is not None:
        batch = shape[:-3] if max(mask.shape[:-3], default=1) > 1 else mask.shape[:-3]
        mask = jnp.broadcast_to(mask, (*batch, mask.shape[-3], shape[-2], keys))
        mask = _even(_even(_one_batch_dim(mask), 2, True), 3)
    hides_padding = mask is not None or options.causal or keys == k.shape[1]
    y = jax.nn.dot_product_attention(
        *(q, k, v),
        mask=mask,
        scale=options.scale,
        is_causal=options.causal,
        key_value_seq_lengths=None if hides_padding else jnp.full(len(k), keys, jnp.int32),
        implementation="cudnn",
    )
    return y.swapaxes(1, 2)[:, :, : shape[-2]].reshape(shape)


def _one_batch_dim(x: Array) -> Array:
    return lax.collapse(x[None], 0, -3)


def _even(x: Array, dim: int, fill: bool = False) -> Array:
    """Padded, since JAX takes no odd length in training."""
    widths = [(0, size % 2 if each == dim else 0) for each, size in enumerate(x.shape)]
    return jnp.pad(x, widths, constant_values=np.array(fill, x.dtype))


def _batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """With `vmap` as one more batch dim of every array: JAX mishandles a partly mapped call."""
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def _(size: int, mapped: list[Any], *args: Any) -> tuple[Any, Any]:
        def whole(x: Array, is_mapped: bool) -> Array:
            return x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))

        results = batched(*jax.tree.map(whole, list(args), list(mapped)))
        return results, jax.tree.map(lambda _: True, results)

    return batched


def _vjp(x: Operands, options: Options) -> tuple[Array, Any]:
    """Both passes make this same call, so that XLA runs it once and keeps its statistics."""
    return jax.vjp(partial(_attend, mask=x.mask, options=options), x.q, x.k, x.v)


def _for_cudnn(x: Operands, options: Options) -> tuple[Operands, Options]:
    """A call without dropout and without a row of no keys, whose gradient is not sound in cuDNN.

    JAX's entry has no dropout. So each key comes twice, the second time with a value of 0, and a
    query sees the first if that survives and else the second.
    """
    mask = None if x.mask is None else x.mask | ~x.mask.any(-1, keepdims=True)
    if x.dropout is None:
        return x._replace(mask=mask), options
    keys = x.k.shape[-2]
    twice = x.dropout._replace(columns=tuple(jnp.tile(words, 2) for words in x.dropout.columns))
    seen = twice.survivors() ^ (jnp.arange(2 * keys) >= keys)
    if options.causal:
        seen &= jnp.arange(2 * keys) % keys <= jnp.arange(keys)[:, None]
    elif mask is not None:
        seen &= jnp.tile(mask, 2 * keys // mask.shape[-1])
    k, v = jnp.concatenate([x.k, x.k], -2), jnp.concatenate([x.v, jnp.zeros_like(x.v)], -2)
    return Operands(x.q, k, v, seen, None), replace(options, causal=False)


def _in_seeing_rows(y: Array, x: Operands) -> Array:
    return y if x.mask is None else jnp.where(x.mask.any(-1, keepdims=True), y, 0)


def _scaled(y: Array, x: Operands) -> Array:
    return wide(y) if x.dropout is None else wide(y) * x.dropout.scale.astype(np.float32)


def forward(x: Operands, options: Options) -> Array:
    call, options = _for_cudnn(x, options)
    return _scaled(_in_seeing_rows(_batched(lambda x: _vjp(x, options)[0])(call), x), x)


def backward(g: Array, x: Operands, options: Options) -> tuple[Array, Array, Array]:
    (call, options), keys = _for_cudnn(x, options), x.k.shape[-2]
    dq, dk, dv = _batched(lambda g, x: _vjp(x, options)[1](g))(_in_seeing_rows(g, x), call)
    if x.dropout is not None:
        dk, dv = wide(dk[..., :keys, :]) + dk[..., keys:, :], dv[..., :keys, :]
    return _scaled(dq, x), _scaled(dk, x), _scaled(dv, x)
