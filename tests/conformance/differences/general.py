"""Every place where fvjp leaves PyTorch on one of its samples, and what is checked there."""

import jax
import numpy as np
import torch
import torch.nn.functional as F

from fvjp._core import OPS
from tests.conformance.calls import to_jax
from tests.conformance.differences import Difference, among, refusal, spelled


def _with_dropout_key(kwargs):
    return {**kwargs, "dropout_key": jax.random.key(0)}


def _squeezes_a_longer_dim(call):
    if call.op != "squeeze" or len(call.args) < 2 or call.args[0].ndim == 0:
        return False
    return any(call.args[0].shape[dim] != 1 for dim in np.atleast_1d(call.args[1]).astype(int))


def _stretches_both(call):
    if call.op not in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss") or call.error:
        return False
    shapes = [x.shape for x in call.args[:2]]
    return torch.broadcast_shapes(*shapes) not in shapes


def _has_a_scalar_operand(call):
    if call.label.startswith(("max.binary", "min.binary")) and isinstance(call.args[1], int):
        return False  # That is a dim.
    # `op_db` gives no message for these, since they fail in PyTorch's argument parser.
    return call.error == "" and any(isinstance(x, int | float) for x in call.args)


def _on_tensors(call):
    return lambda *args: call.pytorch(*map(torch.as_tensor, args))


def _kept_by(op, *tensors, **options):
    """Which entries survive fvjp's draw. The two libraries' generators cannot be made to agree."""
    arrays, options = jax.tree.map(to_jax, (tensors, options))
    return torch.tensor(np.asarray(OPS[op](*arrays, **options)) != 0)


def _attention_with_fvjps_draw(call):
    def attention(query, key, value, dropout_p, **options):
        # With the identity for its values, attention returns its weights.
        identity = torch.eye(key.shape[-2], dtype=key.dtype).expand(*key.shape[:-1], -1)
        weights = F.scaled_dot_product_attention(query, key, identity, **options)
        keyed = _with_dropout_key({**options, "dropout_p": dropout_p})
        kept = _kept_by(call.op, 0 * query, 0 * key, identity, **keyed)
        if options.get("enable_gqa"):
            value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
        return (weights * kept / (1 - dropout_p)) @ value

    return attention


def _without_options(call):
    return lambda *args, options, **kwargs: call.pytorch(*args, **kwargs)


TABLE = [
    Difference(
        "`out=`",
        "A tensor never changes, so there is no `out=` and no memory overlap. It is refused.",
        lambda call: "out" in call.kwargs,
        refusal,
    ),
    Difference(
        "more than 64 dims",
        "PyTorch refuses them. NumPy cannot hold such a sample, so it is not run.",
        lambda call: "up to 64 dims" in (call.error or ""),
        None,
    ),
    Difference(
        "Python scalars",
        "Every op takes them for a tensor. Checked against PyTorch on 0-d tensors.",
        _has_a_scalar_operand,
        _on_tensors,
    ),
    Difference(
        "tied maxima",
        "`max` and `min` over a dim share the gradient between ties; PyTorch gives it to one.",
        lambda call: call.op in ("max", "min") and "reduction_with_dim" in call.label,
        spelled,
    ),
    Difference(
        "shares at a tie",
        "PyTorch's gradient there is no subgradient: it loses a share"
        " of `clamp`'s and `scatter_reduce`'s, and multiplies `cdist`'s.",
        lambda call: call.op in ("clamp", "scatter_reduce", "cdist") and call.error is None,
        spelled,
    ),
    Difference(
        "crossed targets",
        "A regression loss refuses an input and a target that stretch each other; PyTorch warns.",
        _stretches_both,
        refusal,
    ),
    Difference(
        "stable order",
        "`sort`, `argsort` and `topk` keep ties in order; PyTorch leaves their order open.",
        among("sort", "argsort", "topk"),
        spelled,
    ),
    Difference(
        "`squeeze`",
        "A dim whose size is not 1 is refused; PyTorch does nothing.",
        _squeezes_a_longer_dim,
        refusal,
    ),
    Difference(
        "running statistics",
        "`batch_norm` and `instance_norm` return them; PyTorch updates them in place.",
        among("batch_norm", "instance_norm"),
        spelled,
    ),
    Difference(
        "attention's dropout",
        "The draw comes from `dropout_key`. Checked against PyTorch's weights on fvjp's draw.",
        lambda call: call.op == "scaled_dot_product_attention" and call.kwargs.get("dropout_p"),
        _attention_with_fvjps_draw,
        adapt=_with_dropout_key,
    ),
    Difference(
        "`hardsigmoid`'s slope",
        "PyTorch's float64 gradient is 1/6 rounded to float32. Checked against the exact 1/6.",
        among("hardsigmoid"),
        spelled,
    ),
    Difference(
        "`hypot` at the origin",
        "Its gradient is 0, as a norm's is; PyTorch's is NaN.",
        lambda call: call.op == "hypot" and call.error is None,
        spelled,
    ),
    Difference(
        "chunking options",
        "`linear_cross_entropy` chooses its own blocks, so it is called without `options`.",
        lambda call: call.op == "linear_cross_entropy" and "options" in call.kwargs,
        _without_options,
        adapt=lambda kwargs: {name: kwargs[name] for name in kwargs.keys() - {"options"}},
    ),
]
