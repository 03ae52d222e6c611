"""Samples of PyTorch's `op_db`, each as a module of one call: a check of the derived table."""

from torch.testing._internal.common_methods_invocations import op_db

from tests.convert import module_samples
from tests.convert.agreement import torch

OPS = {
    f"{info.name}.{info.variant_test_name}".rstrip("."): info
    for info in op_db
    if torch.float64 in info.supported_dtypes("cpu") or torch.int64 in info.supported_dtypes("cpu")
    if not info.has_nondeterministic_output
}


class Call(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = lambda *args, **kwargs: op(*args, **kwargs)

    def forward(self, args, kwargs):
        return self.op(*args, **kwargs)


def samples(name, count):
    """`count` of them, spread evenly."""
    info = OPS[name]
    is_float = torch.float64 in info.supported_dtypes("cpu")
    dtype, is_varied = (torch.float64, info.supports_autograd) if is_float else (torch.int64, False)
    torch.manual_seed(0)
    found = list(enumerate(info.sample_inputs("cpu", dtype, requires_grad=is_varied)))
    for number, given in found[:: -max(len(found) // count, 1)][:count]:
        args = (given.input, *given.args), given.kwargs
        yield module_samples.Sample(f"{name} #{number}", Call(info.op), args, {})
