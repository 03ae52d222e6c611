"""Where fvjp leaves PyTorch on complex samples."""

import torch

from tests.conformance.differences import Difference, spelled


def _asinh_from_the_first_quadrant(call):
    def asinh(z):
        signs = torch.where(torch.view_as_real(z).signbit(), -1, 1)

        def mirrored(w):
            return torch.view_as_complex(torch.view_as_real(w) * signs)

        return mirrored(mirrored(z).asinh())

    return asinh


TABLE = [
    Difference(
        "`polar` at radius 0",
        "The radius has its true gradient there; PyTorch's is 0.",
        lambda call: call.op == "polar" and call.error is None,
        spelled,
    ),
    Difference(
        "branch cuts",
        "On a cut, `asinh`'s gradient is from the side that its value is from. PyTorch's is"
        " from the other side, with the wrong sign, where the two parts' signs differ.",
        lambda call: call.op == "asinh" and call.args[0].is_complex(),
        _asinh_from_the_first_quadrant,
    ),
]
