"""Ops on shapes and dtypes that fvjp spells otherwise."""

from collections.abc import Sequence

import numpy as np
from jax import Array, lax

from fvjp import _functions as ops
from fvjp._core import DType, is_complex
from fvjp._torch.aten.table import decomposes, translates
from fvjp._torch.graph.node import Spec

decomposes("atleast_1d", "atleast_2d", "atleast_3d")
translates("_conj")(ops.conj)
translates("_is_all_true")(ops.all)
translates("_is_any_true")(ops.any)


@translates("_to_copy")
def _(input: Array, dtype: DType) -> Array:
    if np.dtype(dtype) == np.bool_:
        return ops.ne(input, 0)
    return input.real if is_complex(input.dtype) and not is_complex(dtype) else input


@translates("view.dtype")
def _(input: Array, dtype: DType, result: Spec) -> Array:
    ratio = np.dtype(dtype).itemsize // input.dtype.itemsize
    grouped = input.reshape(*result.shape, ratio) if ratio > 1 else input
    return lax.bitcast_convert_type(grouped, dtype).reshape(result.shape)


@translates("split_with_sizes", "unsafe_split_with_sizes")
def _(input: Array, split_sizes: Sequence[int], dim: int) -> tuple[Array, ...]:
    return ops.split(input, split_sizes, dim)
