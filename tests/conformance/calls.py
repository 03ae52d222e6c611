"""The samples of PyTorch's `op_db`, as calls that either library can make."""

import operator
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import set_rng_seed

from fvjp._core.registry import DECLARATIONS

_NAMESPACES = ("nn.functional.", "", "linalg.")
"""Where PyTorch has several functions of one name, fvjp's is the first of these."""

NO_COMPLEX = "no complex numbers"
"""The `error` of a real sample made complex, for a function that `op_db` lists as real."""

_REORDERED = {
    "where": lambda input, condition, other: (condition, input, other),
    "embedding": lambda weight, indices: (indices, weight),
    "embedding_bag": lambda weight, indices: (indices, weight),
    "polygamma": lambda input, n: (n, input),
    "einsum": lambda operands, equation: (equation, *operands),
}
"""`op_db` puts a differentiable argument first, also where the function does not."""

_OF_A_PRODUCT = ("linalg.pinv.singular", "svd_lowrank", "pca_lowrank")
"""`op_db` gives these a matrix of low rank as its two factors."""


@dataclass(frozen=True, eq=False)
class Call:
    """`op(*args, **kwargs)`, with PyTorch's tensors. Those that require a gradient are varied."""

    op: str
    label: str
    pytorch: Callable
    args: tuple
    kwargs: dict
    error: str | None = None
    """For an error input, the pattern of PyTorch's message."""

    def __str__(self):
        args, kwargs = jax.tree.map(_Shown, (self.args, self.kwargs))
        options = [f"{name}={value!r}" for name, value in kwargs.items()]
        return f"{self.label} ({', '.join([*map(repr, args), *options])})"

    @property
    def leaves(self):
        return jax.tree.leaves((self.args, self.kwargs))

    @property
    def arrays(self):
        return [to_jax(x) for x in self.leaves if self._is_varied(x)]

    def function(self, op, convert):
        """The call as a function of `arrays`. `convert` is applied to every other argument."""
        leaves, tree = jax.tree.flatten((self.args, self.kwargs))

        def call(*arrays):
            remaining = iter(arrays)
            filled = [next(remaining) if self._is_varied(x) else convert(x) for x in leaves]
            args, kwargs = jax.tree.unflatten(tree, filled)
            return op(*args, **kwargs)

        return call

    def _is_varied(self, x):
        return self.error is None and torch.is_tensor(x) and x.requires_grad


@dataclass(repr=False)
class _Shown:
    value: object

    def __repr__(self):
        if not torch.is_tensor(self.value):
            return repr(self.value)
        dtype = str(self.value.dtype).removeprefix("torch.").removeprefix("float64")
        return f"{dtype}<{'x'.join(map(str, self.value.shape))}>"


def to_jax(x):
    """An argument as fvjp takes it. Arrays are NumPy's, so that their values are known in `jit`."""
    if isinstance(x, torch.dtype):
        return jnp.dtype(str(x).removeprefix("torch."))
    return x.numpy(force=True) if torch.is_tensor(x) else x


def fresh(x):
    """A copy that PyTorch may update in place."""
    return x.detach().clone() if torch.is_tensor(x) else x


def variants(name):
    """The entries of `op_db` for the function that fvjp calls `name`, under any of its names."""
    found = [info for each in DECLARATIONS[name].names for info in _entries(each)]
    return list({id(info): info for info in found}.values())


def _entries(name):
    if name.startswith("Tensor."):
        return [info for info in op_db if info.name == name.removeprefix("Tensor.")]
    each = ([info for info in op_db if info.name == space + name] for space in _NAMESPACES)
    aliased = [info for info in op_db if any(alias.name == name for alias in info.aliases)]
    return next(filter(None, each), aliased)


def namesakes(name):
    """The entries of `op_db` for PyTorch's other functions of that name."""
    everywhere = {info.name for info in op_db} & {space + name for space in _NAMESPACES}
    names = DECLARATIONS.keys() & {name, f"Tensor.{name}", *everywhere}
    taken = {info.name for own in names for info in variants(own)}
    return sorted(everywhere - taken)


def calls(name, at_most=None):
    """All error inputs of `name`, and all its samples or a seeded choice of `at_most`."""
    samples, errors = [], []
    for info in variants(name):
        dtypes = _dtypes(info)
        for dtype in dtypes:
            set_rng_seed(0)
            for place, sample in enumerate(_samples(info, dtype)):
                samples.append(
                    _call(name, info, f"{'complex ' * dtype.is_complex}#{place}", sample)
                )
        if dtypes == [torch.float64]:
            errors += _made_complex(name, info)
        for place, bad in enumerate(info.error_inputs("cpu") if info.error_inputs_func else ()):
            errors.append(_call(name, info, f"error #{place}", bad.sample_input, bad.error_regex))
    if at_most is not None and at_most < len(samples):
        samples = random.Random(name).sample(samples, at_most)
    return samples + errors


def _dtypes(info):
    """float64 or else int64, and complex128, as far as the function has them."""
    # A variant for another device still has samples that can be drawn here.
    supported = info.supported_dtypes("cpu") or {torch.float64}
    real = [dtype for dtype in (torch.float64, torch.int64) if dtype in supported]
    return real[:1] + [torch.complex128] * (torch.complex128 in supported)


def _samples(info, dtype):
    has_complex_backward = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    requires_grad = has_complex_backward if dtype.is_complex else dtype == torch.float64
    for sample in info.sample_inputs("cpu", dtype, requires_grad=requires_grad):
        sample.kwargs.pop("requires_grad", None)  # Creation ops echo the request above.
        yield sample


def _made_complex(name, info):
    """The first sample that is more than a lone number, with imaginary parts, to be refused."""

    def convert(x):
        return x.detach() * (1 + 1j) if torch.is_tensor(x) and x.is_floating_point() else x

    set_rng_seed(0)
    for sample in _samples(info, torch.float64):
        call = _call(name, info, "made complex", sample, NO_COMPLEX)
        x = sample.input
        if torch.is_tensor(x) and x.is_floating_point() and x.numel() > 1:
            args, kwargs = jax.tree.map(convert, (call.args, call.kwargs))
            return [replace(call, args=args, kwargs=kwargs)]
    return []


def _call(name, info, place, sample, error=None):
    args, pytorch = (sample.input, *sample.args), info.op
    if info.full_name in _OF_A_PRODUCT:
        product = (args[0] @ args[1].mT).detach().requires_grad_(args[0].requires_grad)
        args, pytorch = (product,), operator.attrgetter(name)(torch)
    if name in _REORDERED:
        args = _REORDERED[name](*args)
        pytorch = getattr(torch.nn.functional if "embedding" in name else torch, name)
    if name == "Tensor.sum_to_size" and all(type(size) is int for size in args[1:]):
        args = args[0], args[1:]  # The method takes sizes one by one too; the op does not.
    label = f"{info.full_name.removeprefix('nn.functional.')} {place}"
    return Call(name, label, pytorch, args, sample.kwargs, error)
