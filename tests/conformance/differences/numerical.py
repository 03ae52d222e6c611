"""Where the rarer arithmetic, the indexed writes and the statistics leave PyTorch."""

from functools import partial

import numpy as np
import torch

from tests.conformance.differences import Difference, among, spelled


def _samples_of(*ops):
    return lambda call: call.op in ops and call.error is None


class _Polygamma(torch.autograd.Function):
    """With the zeta function in place of PyTorch's trigamma."""

    @staticmethod
    def forward(ctx, n, x):
        ctx.n, ctx.x = n, x
        return torch.special.zeta(2, x) if n == 1 else torch.polygamma(n, x)

    @staticmethod
    def backward(ctx, g):
        return None, g * _Polygamma.apply(ctx.n + 1, ctx.x)


TABLE = [
    Difference(
        "`nextafter` of equal numbers",
        "Its slope is 1 there, as everywhere; PyTorch's is 0.",
        _samples_of("nextafter"),
        spelled,
    ),
    Difference(
        "the trigamma function's poles",
        "It is infinite at the negative whole numbers; PyTorch's is about 1e30.",
        _samples_of("digamma", "polygamma"),
        lambda call: partial(_Polygamma.apply, *[0] * (call.op == "digamma")),
    ),
    Difference(
        "the meta device",
        "A tensor on it has no values to hand over, so such a sample is not run.",
        lambda call: any(getattr(x, "is_meta", False) for x in call.leaves),
        None,
    ),
    Difference(
        "`cov`'s weights",
        "Beside float64 data, float32 weights are added up in float64; PyTorch keeps float32.",
        _samples_of("cov"),
        spelled,
        rounded=lambda x: np.round(x + 0.5),  # Upward, or the weights could all become 0.
    ),
    Difference(
        "ranks at a tie",
        "Equal entries are ranked in their order, and `mode` gives the last; PyTorch leaves it"
        " open. A quantile's `q` has a slope at a whole rank too, where PyTorch has 0.",
        _samples_of("kthvalue", "mode", "msort", "quantile", "nanquantile"),
        spelled,
    ),
    Difference(
        "`empty`",
        "It gives zeros; PyTorch gives whatever the memory held.",
        _samples_of("empty", "empty_like"),
        spelled,
    ),
    Difference(
        "`equal` and `allclose`",
        "They give a 0-d tensor, which works under `jit` too; PyTorch gives a Python bool.",
        _samples_of("equal", "allclose"),
        spelled,
    ),
    Difference(
        "missing derivatives",
        "PyTorch's backward raises. Checked against the same function, spelled with other ops.",
        _samples_of("floor_divide", "heaviside", "histc", "bincount"),
        spelled,
    ),
    Difference(
        "repeated writes",
        "A value that is overwritten gets no gradient, nor does one that `include_self=False`"
        " leaves out take a share of it.",
        _samples_of("Tensor.put", "index_copy", "index_fill", "index_reduce"),
        spelled,
    ),
    Difference(
        "shapes that depend on values",
        "Under `jit` they need `size=`, so these samples run outside it. `unique` has a gradient,"
        " which PyTorch's lacks.",
        among("nonzero", "argwhere", "unique", "unique_consecutive"),
        spelled,
        compiled=False,
    ),
]
