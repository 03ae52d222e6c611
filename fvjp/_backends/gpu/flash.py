"""cuDNN's flash attention, through `jax.nn.dot_product_attention`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._ops.layers.attention_scores import Operands, Options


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
        and x.dropout is None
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
    q, k, v = (_even(_one_batch_dim(x), [2]).swapaxes(1, 2) for x in (q, k, v))
    if mask is not None:
        batch = shape[:-3] if max(mask.shape[:-3], default=1) > 1 else mask.shape[:-3]
        sees_any = mask.any(-1, keepdims=True)
        mask = jnp.broadcast_to(mask, (*batch, mask.shape[-3], shape[-2], keys))
        mask = _even(_one_batch_dim(mask), [2, 3])
        mask |= ~mask.any(-1, keepdims=True)  # cuDNN's gradient is not sound in a row of no keys.
    hides_padding = mask is not None or options.causal or keys == k.shape[1]
    y = jax.nn.dot_product_attention(
        *(q, k, v),
        mask=mask,
        scale=options.scale,
        is_causal=options.causal,
        key_value_seq_lengths=None if hides_padding else jnp.full(len(k), keys, jnp.int32),
        implementation="cudnn",
    )
    y = y.swapaxes(1, 2)[:, :, : shape[-2]].reshape(shape)
    return y if mask is None else jnp.where(sees_any, y, 0)


def _one_batch_dim(x: Array) -> Array:
    return lax.collapse(x[None], 0, -3)


def _even(x: Array, dims: list[int]) -> Array:
    """Padded with zeros, since JAX takes no odd length in training."""
    return jnp.pad(x, [(0, size % 2 if dim in dims else 0) for dim, size in enumerate(x.shape)])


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


def forward(x: Operands, options: Options) -> Array:
    return _batched(lambda x: _vjp(x, options)[0])(x)


def backward(g: Array, x: Operands, options: Options) -> tuple[Array, Array, Array]:
    return _batched(lambda g, x: _vjp(x, options)[1](g))(g, x)
