"""Calls the PyTorch original on the port's arguments."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fvjp._core.box import Box
from fvjp._jax import is_key
from fvjp._jax.jaxprs import Rule, source_of
from fvjp.check.trace.arguments import Arguments, is_array, leaf_name

REFUSALS = (RuntimeError, ValueError, IndexError, AssertionError)
"""How PyTorch refuses what is outside a function's domain."""


class Original:
    """A function, a `torch.autograd.Function`, or a module with or without its weights first."""

    def __init__(self, against: Any, arguments: Arguments) -> None:
        import torch

        self.arguments, self._keywords = arguments, {}
        if isinstance(against, partial) and not against.args:
            against, self._keywords = against.func, against.keywords
        is_function = isinstance(against, type) and issubclass(against, torch.autograd.Function)
        self._function = against = against.apply if is_function else against
        self._is_module = isinstance(against, torch.nn.Module)
        first = arguments.args[0] if arguments.args else None
        own = _tensors_of(against) if self._is_module else {}
        self._takes_weights = (
            isinstance(first, Mapping) and bool(first) and first.keys() <= own.keys()
        )
        buffers = dict(against.named_buffers(remove_duplicate=False)) if self._takes_weights else {}
        names = {leaf_name(arguments.parameters[0], [jax.tree_util.DictKey(k)]) for k in buffers}
        self.is_buffer = [name in names for name in arguments.leaves.names]
        """For each float argument, whether it is a module's buffer, which has no gradient."""

    def __call__(
        self, floats: Sequence[Any], fixed: Sequence[Any], wide: bool = False
    ) -> list[Any]:
        """The float results, complex ones in parts. `wide` makes float64 of what is float32."""
        import torch

        floats = [x.detach() if is_buffer else x for x, is_buffer in zip(floats, self.is_buffer)]
        args = self.arguments.rebuild(floats, fixed)
        args = jax.tree.map(_as_torch, args, is_leaf=lambda leaf: isinstance(leaf, Box))
        with torch.enable_grad(), _casts_to_float64() if wide else nullcontext():
            results = [y for y in tensors_in(self._run(args, wide)) if holds_floats(y)]
            return [
                part for y in results for part in ((y.real, y.imag) if y.is_complex() else (y,))
            ]

    def _run(self, args: tuple[Any, ...], wide: bool) -> Any:
        import torch

        if not self._is_module:
            return self._function(*args, **self._keywords)
        given, args = (dict(args[0]), args[1:]) if self._takes_weights else ({}, args)
        own, weights = _tensors_of(self._function), {}
        # A weight that is given under one of its names stands for it under the others too.
        by_identity = {id(own[name]): x for name, x in given.items()}
        for name, x in own.items():
            if id(x) not in by_identity and wide and x.is_floating_point():
                by_identity[id(x)] = x.detach().double()
            if id(x) in by_identity:
                weights[name] = given.get(name, by_identity[id(x)])
        call = partial(torch.func.functional_call, tie_weights=False)
        return call(self._function, weights, args, self._keywords)


def _casts_to_float64() -> Any:
    """A mode in which a cast to float32 keeps float64, as it does in the port's replay."""
    import torch

    def wider(argument: Any) -> Any:
        return torch.float64 if argument is torch.float32 else argument

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is not torch.Tensor.view:  # Which reads the bits.
                args, kwargs = map(wider, args), {k: wider(v) for k, v in (kwargs or {}).items()}
            return (torch.Tensor.double if func is torch.Tensor.float else func)(
                *args, **kwargs or {}
            )

    return Mode()


def _tensors_of(module: Any) -> dict[str, Any]:
    named = (module.named_parameters, module.named_buffers)
    return {name: x for each in named for name, x in each(remove_duplicate=False)}


def holds_floats(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_in(value: Any) -> Iterator[Any]:
    """In the order in which JAX flattens the same containers."""
    import torch

    if torch.is_tensor(value):
        yield value
    elif isinstance(value, Mapping):
        for key in value if type(value).__name__ == "OrderedDict" else sorted(value):
            yield from tensors_in(value[key])
    elif isinstance(value, list | tuple) or not jax.tree_util.all_leaves([value]):
        for item in value if isinstance(value, list | tuple) else jax.tree.leaves(value):
            yield from tensors_in(item)


def shared(x: Any) -> Any:
    """A tensor on the memory of an array, which must not be written to."""
    import torch

    x = np.asarray(x)
    with warnings.catch_warnings(action="ignore"):  # That the array is read-only.
        if x.dtype == jnp.bfloat16:
            return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(x)


def _as_torch(leaf: Any) -> Any:
    import torch

    if isinstance(leaf, Box):
        return _as_torch(leaf.data)
    if not is_array(leaf) or is_key(leaf):
        return leaf
    tensor = shared(leaf).clone()
    return tensor.long() if tensor.dtype == torch.int32 else tensor


def to_numpy(tensor: Any) -> Any:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    return (tensor.float() if tensor.element_size() < 4 else tensor).numpy()


def pulled_back(
    results: Sequence[Any], cotangents: Sequence[Any], inputs: Sequence[Any]
) -> Sequence[Any]:
    """The gradient of each input, without a change to any `.grad`."""
    import torch

    live = [(y, shared(g).to(y)) for y, g in zip(results, cotangents) if y.requires_grad]
    if not live or not inputs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, pulled = zip(*live)
    return torch.autograd.grad(outputs, inputs, pulled, materialize_grads=True)


def graph_of(ends: Iterable[Any]) -> list[Any]:
    """The nodes of autograd's graph up to these, each after those that it reads."""
    order: dict[Any, None] = {}
    stack = [(node, False) for node in ends if node]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            stack += [
                (node, True),
                *((before, False) for before, _ in node.next_functions if before),
            ]
    return list(order)


def functions_in(results: Sequence[Any]) -> list[Rule]:
    """The `torch.autograd.Function`s from outside PyTorch that decide these results' gradient."""
    nodes = graph_of(y.grad_fn for y in results)
    classes = dict.fromkeys(getattr(node, "_forward_cls", None) for node in nodes)
    written = (each for each in classes if each and not each.__module__.startswith("torch."))
    return [Rule(each.__name__, source_of(each.backward)) for each in written]


@contextmanager
def before_each_module(hook: Callable[[Any], None]) -> Iterator[None]:
    import torch

    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: hook(module)):
        yield


@contextmanager
def buffers_restored() -> Iterator[None]:
    """Undoes what the calls inside do to running statistics, which belong to the user."""
    import torch

    saved: dict[int, tuple[Any, Any]] = {}

    def save(module: Any) -> None:
        for x in module.buffers(recurse=False) if module.training else ():
            if id(x) not in saved:
                saved[id(x)] = x, x.detach().clone()

    try:
        with before_each_module(save):
            yield
    finally:
        with torch.no_grad():
            for x, before in saved.values():
                x.copy_(before)
