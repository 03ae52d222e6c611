"""PyTorch as the oracle.

An op's oracle is PyTorch's function of the same name. Where fvjp leaves PyTorch on purpose, a
module of this package spells the intended meaning in PyTorch, under the op's name in `ORACLES`.
"""

import importlib
import operator
import pkgutil

import jax
import numpy as np
import pytest

import fvjp

torch = pytest.importorskip("torch")
torch.set_num_threads(1)


def oracle(name):
    for module in pkgutil.iter_modules(__path__):
        spelled = importlib.import_module(f"{__name__}.{module.name}").ORACLES
        if name in spelled:
            return spelled[name]
    if "." in name:
        found = operator.attrgetter(name)(torch)
        return found if callable(found) else operator.attrgetter(name.removeprefix("Tensor."))
    homes = (torch.nn.functional, torch, torch.linalg, torch.Tensor)
    return next(getattr(home, name) for home in homes if callable(getattr(home, name, None)))


def to_torch(x):
    """An array as a tensor, or a dtype as PyTorch's. A random key stays as it is."""
    if isinstance(x, np.dtype):
        return getattr(torch, x.name)
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return x
    return torch.tensor(np.asarray(x))


def flatten(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if part is not None]


def torch_function(sample, dtype=np.float64, op=None):
    """The sample's call in PyTorch, returning a flat list."""
    call = sample.function(dtype, op or oracle(sample.op), to_torch)
    return lambda *xs: [y for part in flatten(call(*xs)) for y in flatten(part)]


def cotangent(shape, place):
    return np.random.default_rng([7, place]).standard_normal(tuple(shape))


def is_differentiable(y):
    """For an array of either library."""
    return "float" in str(y.dtype) or "complex" in str(y.dtype)


def weights_for(y, place):
    """`cotangent`, with an imaginary part for a complex result."""
    real = cotangent(y.shape, place)
    return real + 1j * cotangent(y.shape, place + 1000) if "complex" in str(y.dtype) else real


def torch_results(function, arrays):
    """The results of `function`, and the gradients of their weighted sum's real part."""
    xs = [to_torch(x).requires_grad_() for x in arrays]
    ys = flatten(function(*xs))
    terms = [
        (y * to_torch(weights_for(y, place))).real.sum()
        for place, y in enumerate(ys)
        if y.requires_grad
    ]
    grads = torch.autograd.grad(sum(terms), xs, materialize_grads=True) if terms else None
    return (
        [y.numpy(force=True) for y in ys],
        [g.numpy(force=True) for g in grads] if grads else [np.zeros_like(x) for x in arrays],
    )


def jax_results(function):
    """`torch_results` for a JAX function, as one compiled function of the arrays."""

    def loss(xs):
        ys = jax.tree.leaves(function(*xs))
        terms = [
            (y * weights_for(y, place).astype(y.dtype)).real.sum()
            for place, y in enumerate(ys)
            if is_differentiable(y)
        ]
        return sum(terms, 0.0), ys

    return jax.jit(lambda xs: fvjp.grad(loss, has_aux=True)(list(xs))[::-1])


def assert_same(got, want, rtol=1e-9, atol=1e-11):
    """Values and gradients agree in shape, dtype and number."""
    for what, ours, theirs in zip(("result", "gradient"), got, want):
        for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            label = f"{what} {place}"
            np.testing.assert_allclose(a, b, rtol, atol, err_msg=label, strict=True)
