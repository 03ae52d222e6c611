"""Where the rarer arithmetic, the indexed writes and the statistics leave PyTorch."""

from tests.conformance.differences import Difference, among, spelled


def _samples_of(*ops):
    return lambda call: call.op in ops and call.error is None


TABLE = [
    Difference(
        "`equal` and `allclose`",
        "They give a 0-d tensor, which works under `jit` too; PyTorch gives a Python bool.",
        _samples_of("equal", "allclose"),
        spelled,
    ),
    Difference(
        "missing derivatives",
        "PyTorch's backward raises. Checked against the same function, spelled with other ops.",
        _samples_of("floor_divide", "heaviside"),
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
        "Under `jit` they need `size=`, so these samples run outside it.",
        among("nonzero", "argwhere"),
        spelled,
        compiled=False,
    ),
]
