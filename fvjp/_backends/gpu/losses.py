"""`linear_cross_entropy` in a few large blocks."""

import math

from jax import Array

from fvjp._ops.losses.logit_blocks import Options, Rows, Shared, losses_and_gradients

_BLOCK_LOGITS = 1 << 27
"""Half a gigabyte of them in float32."""


@losses_and_gradients.implement("gpu", shards=True)
def _(g: Array, rows: Rows, shared: Shared, *, options: Options) -> tuple[Array, Rows, Shared]:
    *classes, features = shared.linear_weight.shape
    # Each block adds to the weight's whole gradient, so its logits should be no smaller than that.
    most_rows = max(_BLOCK_LOGITS // max(math.prod(classes), 1), features)
    return losses_and_gradients.formula(g, rows, shared, options=options, most_rows=most_rows)
