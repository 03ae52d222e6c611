"""Runs a PyTorch module on fvjp's ops.

`recording` calls the module on tensors without values, which yields a `graph` of PyTorch's own
ops. `aten` says which of fvjp's ops each of them is. Only this file, `errors` and `model` load
without PyTorch.
"""

from fvjp._torch.errors import ConversionError
from fvjp._torch.model import ConvertedModule, from_torch

__all__ = ["ConversionError", "ConvertedModule", "from_torch"]
