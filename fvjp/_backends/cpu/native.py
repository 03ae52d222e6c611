"""Which kernels have a body in `fvjp._backends.native`, which is imported when one is needed."""

from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp

from fvjp._core import fusing, is_floating  # noqa: F401
from fvjp._core.kernel import KERNELS
from fvjp._jax.versions import has_known_ffi

SMALLEST = 1 << 12
"""Entries of a call's largest array. Below, the formula takes microseconds and needs no Numba."""
_SMALLEST_IMAGE = 1 << 10
"""XLA's convolutions and scatters take tens of microseconds at any size."""

_MODULES = {
    "fusing": "evaluate_fused signal_after",
    "attention.forward": "attention_forward",
    "attention.backward": "attention_backward",
    "bags": "add_rows winning_rows",
    "ctc": "ctc_forward ctc_backward",
    "images.convolution": "correlate correlate_transposed filter_gradient",
    "images.grids": "grid_sample_forward grid_sample_input_backward grid_sample_grid_backward",
    "norms.bodies": "standardize_forward standardize_backward",
    "images.pooling": "max_pool_forward unpool",
    "random": "draw_bools",
    "recurrent": "sequence_forward sequence_backward",
    "self_gated": "gated gated_backward normal_gated normal_gated_backward",
    "softmax": "softmax_forward softmax_backward log_softmax_forward log_softmax_backward "
    "split_logsumexp cross_entropy_forward cross_entropy_backward",
    "sorting": "stable_order",
    "sums": "sum_of_rows scaled_gradient",
}
_ON_INTEGERS = ("random", "sorting")


def loops_in(module: str) -> Any:
    """That file of `fvjp._backends.native`, or `None` where its loops cannot run."""
    if has_known_ffi() and import_module("fvjp._backends.native.runtime.machine").IS_SUPPORTED:
        return import_module(f"fvjp._backends.native.{module}")
    return None


def are_native(*args: Any, needs_floats: bool = True) -> bool:
    """Whether loops take arrays of these shapes and dtypes."""
    arrays = jax.tree.leaves(args)
    floats = [x.dtype for x in arrays if is_floating(x.dtype)]
    return (
        (bool(floats) or not needs_floats)
        and all(dtype in (jnp.float32, jnp.bfloat16, jnp.float16) for dtype in floats)
        and all(x.size for x in arrays)
    )


def _implement(module: str, name: str) -> None:
    def takes(*args: Any, **static: Any) -> bool:
        return are_native(*args, needs_floats=module not in _ON_INTEGERS)

    smallest = _SMALLEST_IMAGE if module.startswith("images.") else SMALLEST

    @KERNELS[name].implement("cpu", when=takes, min_size=smallest)
    def _(*args: Any, **static: Any) -> Any:
        loops = loops_in(module)
        return getattr(loops, name)(*args, **static) if loops else NotImplemented


for _module, _names in _MODULES.items():
    for _name in _names.split():
        _implement(_module, _name)
