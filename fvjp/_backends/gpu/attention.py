"""Attention in blocks as large as a GPU needs to be busy."""

import math
from functools import partial
from typing import Any

from fvjp._ops.layers.attention_blocks import (
    attention_backward,
    attention_forward,
    attention_mask_backward,
)
from fvjp._ops.layers.attention_scores import Options

_MOST_SCORES = 1 << 28
"""A GPU takes up to this many scores at once: a gigabyte for each array of them."""
_LEAST_ROWS = 128


def _in_large_blocks(formula: Any, *args: Any, options: Options) -> Any:
    x = args[-1]
    rows = _MOST_SCORES // (math.prod(x.q.shape[:-2]) * x.k.shape[-2])
    return formula(*args, options=options, rows=max(rows, _LEAST_ROWS))


for _kernel in (attention_forward, attention_backward, attention_mask_backward):
    _kernel.implement("gpu", shards=True)(partial(_in_large_blocks, _kernel.formula))
