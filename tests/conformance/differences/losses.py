"""Where the losses leave PyTorch."""

import fvjp
from tests.conformance.differences import Difference, among, spelled

TABLE = [
    Difference(
        "`ctc_loss`'s gradient",
        "PyTorch adds `exp(log_probs)` to the true one. Checked against it behind `log_softmax`.",
        among("ctc_loss"),
        spelled,
    ),
    Difference(
        "Stirling's term at 0",
        "With `full`, `poisson_nll_loss` has a gradient for a count of 0; PyTorch's is NaN.",
        lambda call: call.op == "poisson_nll_loss" and call.kwargs.get("full"),
        spelled,
    ),
    Difference(
        "a module as the distance",
        "`triplet_margin_with_distance_loss` gets `pairwise_distance` for PyTorch's module.",
        lambda call: "distance_function" in call.kwargs,
        lambda call: call.pytorch,
        adapt=lambda kwargs: {**kwargs, "distance_function": fvjp.pairwise_distance},
    ),
]
