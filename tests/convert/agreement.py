"""Holds a converted module to the module itself: results, gradients and buffers."""

import copy
from collections.abc import Mapping

import jax
import numpy as np
import pytest

import fvjp
from tests.oracles import is_differentiable, torch, weights_for


def weights_of(model):
    return model.params | model.frozen | model.buffers


def to_jax(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, fvjp.tensor, tree)


def to_numpy(x):
    if isinstance(x, torch.Tensor):
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    return np.asarray(x.float() if x.dtype == fvjp.bfloat16 else x)


def tensors_in(tree, path="out"):
    """By their paths, for either library."""
    if isinstance(tree, torch.Tensor | fvjp.Tensor):
        return {path: tree}
    if not isinstance(tree, Mapping | tuple | list):
        return {}
    parts = sorted(tree.items()) if isinstance(tree, Mapping) else enumerate(tree)
    return {at: x for name, part in parts for at, x in tensors_in(part, f"{path}.{name}").items()}


def objective(out, as_tensor):
    """A model's own loss, or else a weighted sum of all its results."""
    if isinstance(out, Mapping) and out.get("loss") is not None:
        return out["loss"].sum()
    found = enumerate(tensors_in(out).values())
    terms = [
        (y * as_tensor(weights_for(y, i))).real.sum() for i, y in found if is_differentiable(y)
    ]
    return sum(terms, as_tensor(0.0))


def in_pytorch(module, args, kwargs):
    module = copy.deepcopy(module)
    leaves, tree = torch.utils._pytree.tree_flatten((args, kwargs))
    wanted = {i: x.detach().requires_grad_() for i, x in enumerate(leaves) if _is_wanted(x)}
    given = [wanted[i].clone() if i in wanted else copy.deepcopy(x) for i, x in enumerate(leaves)]
    args, kwargs = torch.utils._pytree.tree_unflatten(given, tree)
    out = module(*args, **kwargs)
    # Before the backward pass, in which a checkpoint would update them again.
    found = {f"buffer {name}": x.clone() for name, x in module.named_buffers()} | tensors_in(out)
    if (loss := objective(out, torch.tensor)).requires_grad:
        loss.backward()
    trained = {name: x for name, x in module.named_parameters() if x.requires_grad}
    for name, x in (trained | wanted).items():
        found[f"gradient {name}"] = torch.zeros_like(x) if x.grad is None else x.grad
    return {name: to_numpy(x) for name, x in found.items()}


def _is_wanted(x):
    return isinstance(x, torch.Tensor) and x.requires_grad


def in_fvjp(model, args, kwargs, transform=jax.jit):
    leaves, tree = torch.utils._pytree.tree_flatten((args, kwargs))
    arrays = {i: fvjp.tensor(x) for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
    wanted = {i: arrays.pop(i) for i, x in enumerate(leaves) if _is_wanted(x)}

    def loss(params, wanted, others, arrays, key):
        given = [(arrays | wanted).get(i, x) for i, x in enumerate(leaves)]
        args, kwargs = torch.utils._pytree.tree_unflatten(given, tree)
        out, buffers = model.apply(params | others, *args, key=key, **kwargs)
        found = {f"buffer {name}": x for name, x in buffers.items()} | tensors_in(out)
        return objective(out, fvjp.tensor), found

    (params, wanted), found = transform(fvjp.grad(loss, (0, 1), has_aux=True))(
        model.params, wanted, model.frozen | model.buffers, arrays, jax.random.key(0)
    )
    found |= {f"gradient {name}": x for name, x in (params | wanted).items()}
    return {name: to_numpy(x) for name, x in found.items()}


def assert_agrees(module, *args, tolerance=1e-9, example=False, transform=jax.jit, **kwargs):
    """Under `jit`. Arguments that require a gradient are differentiated too.

    The tolerance is a share of each tensor's largest entry. A gradient that is 0 but for rounding,
    as that of a bias before a norm is, counts as a hundredth of the largest gradient.
    """
    want = in_pytorch(module, args, kwargs)
    model = fvjp.from_torch(module, (kwargs or args) if example else None)
    got = in_fvjp(model, args, kwargs, transform)
    assert got.keys() == want.keys()
    sizes = {name: abs(x[np.isfinite(x)] * 1.0).max(initial=0) for name, x in want.items()}
    gradients = [name for name in want if name.startswith("gradient")]
    floor = max((sizes[name] for name in gradients), default=0) / 100
    for name, x in want.items():
        assert got[name].shape == x.shape, name
        assert got[name].dtype == jax.dtypes.canonicalize_dtype(x.dtype), name
        size = max(sizes[name], floor if name in gradients else 0, 1e-4)
        allowed = tolerance * size if is_differentiable(x) else 0
        np.testing.assert_allclose(got[name], x, rtol=0, atol=allowed, err_msg=name)


class Program(torch.nn.Module):
    """A function of `(self, x)` with a parameter `w` and a buffer `b`, all three 3 by 4."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        self.w = torch.nn.Parameter(normal(3, 4, seed=1))
        self.register_buffer("b", normal(3, 4, seed=2))
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def normal(*shape, seed=0):
    """In float64 where `jax_enable_x64` is on."""
    values = torch.tensor(np.random.default_rng(seed).standard_normal(shape))
    return values if jax.config.jax_enable_x64 else values.float()


def cases(namespace):
    """A class's functions, for `parametrize`."""
    found = [f for name, f in vars(namespace).items() if not name.startswith("__")]
    return pytest.mark.parametrize("function", found, ids=lambda f: f.__name__)
