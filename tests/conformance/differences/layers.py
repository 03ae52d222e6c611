"""Where the layers leave PyTorch."""

from tests.conformance.differences import Difference, among, spelled

TABLE = [
    Difference(
        "unpooling to one place",
        "Of the entries with one index the last stays, and alone gets the gradient;"
        " PyTorch gives it to each.",
        among("max_unpool1d", "max_unpool2d", "max_unpool3d"),
        spelled,
    ),
    Difference(
        "`pdist` at a tie",
        "With `p=inf` the tied entries share the gradient; PyTorch gives it to each.",
        among("pdist"),
        spelled,
    ),
]
