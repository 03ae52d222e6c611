"""The parameters that PyTorch's layers start with, under their `state_dict` names.

`weight` and `bias` are also the ops' keywords: `fvjp.linear(x, **fvjp.init.linear(key, 4, 8))`.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Protocol

import jax
from jax import Array

from fvjp._core import DEFAULT_FLOAT, DType, Shape, per_dim
from fvjp._tensor import Tensor
from fvjp.init.schemes import constant, normal, ones, uniform, xavier_uniform, zeros

Params = dict[str, Tensor]


def _scaled(key: Array, shapes: dict[str, Shape], fan: int, dtype: DType) -> Params:
    """Uniform within `±1/√fan`, which is what PyTorch's `kaiming_uniform_(a=√5)` comes to."""
    bound = 1 / math.sqrt(fan) if fan else 0
    return {
        name: uniform(subkey, shape, -bound, bound, dtype=dtype)
        for subkey, (name, shape) in zip(jax.random.split(key, len(shapes)), shapes.items())
    }


def _weighted(key: Array, weight: Shape, bias: int | None, dtype: DType) -> Params:
    shapes = {"weight": weight} | ({} if bias is None else {"bias": (bias,)})
    return _scaled(key, shapes, math.prod(weight[1:]), dtype)


def linear(
    key: Array,
    in_features: int,
    out_features: int,
    bias: bool = True,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """`weight` and `bias` of `nn.Linear`."""
    return _weighted(key, (out_features, in_features), out_features if bias else None, dtype)


class Convolution(Protocol):
    def __call__(
        self,
        key: Array,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        *,
        groups: int = 1,
        bias: bool = True,
        dtype: DType = DEFAULT_FLOAT,
    ) -> Params: ...


def _convolution(dims: int, *, transposed: bool) -> Convolution:
    def layer(
        key: Array,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        *,
        groups: int = 1,
        bias: bool = True,
        dtype: DType = DEFAULT_FLOAT,
    ) -> Params:
        """`weight` and `bias` of PyTorch's convolution of the same name."""
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}"
            )
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        shape = (first, second // groups, *per_dim(kernel_size, dims, "kernel_size"))
        return _weighted(key, shape, out_channels if bias else None, dtype)

    return layer


conv1d = _convolution(1, transposed=False)
conv2d = _convolution(2, transposed=False)
conv3d = _convolution(3, transposed=False)
conv_transpose1d = _convolution(1, transposed=True)
conv_transpose2d = _convolution(2, transposed=True)
conv_transpose3d = _convolution(3, transposed=True)


def embedding(
    key: Array,
    num_embeddings: int,
    embedding_dim: int,
    padding_idx: int | None = None,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """`weight` of `nn.Embedding`: standard normal, with zeros in the row `padding_idx`."""
    weight = normal(key, (num_embeddings, embedding_dim), dtype=dtype)
    if padding_idx is None:
        return {"weight": weight}
    if not -num_embeddings <= padding_idx < num_embeddings:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {num_embeddings} rows")
    return {"weight": Tensor(weight.data.at[padding_idx].set(0))}


def rms_norm(normalized_shape: int | Sequence[int], *, dtype: DType = DEFAULT_FLOAT) -> Params:
    """`weight` of `nn.RMSNorm`."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape
    return {"weight": ones(shape, dtype=dtype)}


def layer_norm(
    normalized_shape: int | Sequence[int], *, bias: bool = True, dtype: DType = DEFAULT_FLOAT
) -> Params:
    """`weight` and `bias` of `nn.LayerNorm`."""
    params = rms_norm(normalized_shape, dtype=dtype)
    return params | ({"bias": zeros(params["weight"].shape, dtype=dtype)} if bias else {})


def batch_norm(num_features: int, *, dtype: DType = DEFAULT_FLOAT) -> Params:
    """`weight` and `bias` of a norm over channels. Its buffers are `running_statistics`."""
    return layer_norm(num_features, dtype=dtype)


group_norm = instance_norm = batch_norm


def running_statistics(num_features: int, *, dtype: DType = DEFAULT_FLOAT) -> Params:
    """`running_mean` and `running_var`, which belong in a `TrainState`'s `model_state`."""
    shape = (num_features,)
    return {"running_mean": zeros(shape, dtype=dtype), "running_var": ones(shape, dtype=dtype)}


def prelu(num_parameters: int = 1, init: float = 0.25, *, dtype: DType = DEFAULT_FLOAT) -> Params:
    """`weight` of `nn.PReLU`."""
    return {"weight": constant((num_parameters,), init, dtype=dtype)}


def multihead_attention(
    key: Array, embed_dim: int, *, bias: bool = True, dtype: DType = DEFAULT_FLOAT
) -> Params:
    """The input and output projections of `nn.MultiheadAttention`."""
    in_key, out_key = jax.random.split(key)
    params = {
        "in_proj_weight": xavier_uniform(in_key, (3 * embed_dim, embed_dim), dtype=dtype),
        "out_proj.weight": linear(out_key, embed_dim, embed_dim, False, dtype=dtype)["weight"],
    }
    if bias:
        params["in_proj_bias"] = zeros((3 * embed_dim,), dtype=dtype)
        params["out_proj.bias"] = zeros((embed_dim,), dtype=dtype)
    return params


def _cell_shapes(gates: int, input_size: int, hidden_size: int, bias: bool) -> dict[str, Shape]:
    rows = gates * hidden_size
    weights: dict[str, Shape] = {"weight_ih": (rows, input_size), "weight_hh": (rows, hidden_size)}
    return weights | ({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {})


def _stack_shapes(
    gates: int, input_size: int, hidden_size: int, num_layers: int, bias: bool, bidirectional: bool
) -> dict[str, Shape]:
    directions = ("", "_reverse") if bidirectional else ("",)
    sizes = [input_size] + [hidden_size * len(directions)] * (num_layers - 1)
    return {
        f"{name}_l{layer}{direction}": shape
        for layer, size in enumerate(sizes)
        for direction in directions
        for name, shape in _cell_shapes(gates, size, hidden_size, bias).items()
    }


def gru_cell(
    key: Array,
    input_size: int,
    hidden_size: int,
    bias: bool = True,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """`weight_ih`, `weight_hh`, `bias_ih` and `bias_hh` of `nn.GRUCell`."""
    return _scaled(key, _cell_shapes(3, input_size, hidden_size, bias), hidden_size, dtype)


def lstm_cell(
    key: Array,
    input_size: int,
    hidden_size: int,
    bias: bool = True,
    *,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """`weight_ih`, `weight_hh`, `bias_ih` and `bias_hh` of `nn.LSTMCell`."""
    return _scaled(key, _cell_shapes(4, input_size, hidden_size, bias), hidden_size, dtype)


def gru(
    key: Array,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bias: bool = True,
    *,
    bidirectional: bool = False,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """The weights of `nn.GRU`, in the order in which `fvjp.gru` takes them.

    They are an `OrderedDict`, since JAX would sort a plain dict by name.
    """
    shapes = _stack_shapes(3, input_size, hidden_size, num_layers, bias, bidirectional)
    return OrderedDict(_scaled(key, shapes, hidden_size, dtype))


def lstm(
    key: Array,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bias: bool = True,
    *,
    bidirectional: bool = False,
    dtype: DType = DEFAULT_FLOAT,
) -> Params:
    """The weights of `nn.LSTM`, in the order in which `fvjp.lstm` takes them, as for `gru`."""
    shapes = _stack_shapes(4, input_size, hidden_size, num_layers, bias, bidirectional)
    return OrderedDict(_scaled(key, shapes, hidden_size, dtype))
