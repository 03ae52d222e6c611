"""A module's parameters and buffers: their names, and their way to JAX and back."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from fvjp._core import Box
from fvjp._jax import is_traced
from fvjp._tensor import Tensor
from fvjp._torch.errors import ConversionError
from fvjp._torch.graph.arrays import jax_dtype, to_array, to_numpy, to_tensor
from fvjp._torch.graph.node import Spec
from fvjp.weights.leaves import store

_SHOWN = 5


class Slot(NamedTuple):
    """A place for a parameter or a buffer. A tied weight fills several."""

    holder: dict[str, Any]
    key: str
    is_buffer: bool

    @property
    def tensor(self) -> Any:
        return self.holder[self.key]


def slots(module: torch.nn.Module) -> Iterator[tuple[str, Slot]]:
    """By their dotted paths, the parameters' first. Some hold `None`."""
    for kind in ("_parameters", "_buffers"):
        for path, each in module.named_modules():
            holder = getattr(each, kind)
            for key in holder:
                yield f"{path}.{key}".lstrip("."), Slot(holder, key, kind == "_buffers")


def listed(names: Any) -> str:
    names = [*map(repr, names)]
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


class Weights:
    """Which weights a module had when it was converted. It holds none of their values."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.names: dict[str, str] = {}
        """For each slot's path, the name of its weight: the first path to that tensor."""
        self.specs: dict[str, Spec] = {}
        """Of all weights but the buffers that are `None`."""
        self.params: list[str] = []
        self.frozen: list[str] = []
        self.buffers: list[str] = []
        first: dict[int, str] = {}
        memory: dict[tuple[Any, int], str] = {}
        for path, slot in slots(module):
            x = slot.tensor
            if x is None:
                if slot.is_buffer:
                    self.names[path] = path
                    self.buffers.append(path)
                continue
            self.names[path] = first.setdefault(id(x), path)
            if self.names[path] == path:
                _require_convertible(path, x)
                self.specs[path] = Spec(tuple(x.shape), x.dtype)
                kind = (
                    self.buffers
                    if slot.is_buffer
                    else self.params
                    if x.requires_grad
                    else self.frozen
                )
                kind.append(path)
                twin = memory.setdefault((x.device, x.data_ptr()), path) if x.numel() else path
                if twin != path and twin in self.params:
                    raise ConversionError(
                        f"{twin} and {path} share their memory, but are two tensors.",
                        remedy="Tie the parameters themselves, as in `b.weight = a.weight`.",
                    )

    def read(self, module: torch.nn.Module, names: list[str]) -> dict[str, Tensor]:
        held = dict(slots(module))
        return {n: Tensor(to_array(held[n].tensor, n)) for n in names if n in self.specs}

    def slots_in(self, module: torch.nn.Module) -> dict[str, list[Slot]]:
        """The slots of each weight, in the module or a copy of it."""
        held = dict(slots(module))
        paths = {path for path, slot in held.items() if slot.tensor is not None or slot.is_buffer}
        if changed := paths ^ self.names.keys():
            raise ConversionError(
                f"Since its conversion the module has gained or lost {listed(sorted(changed))}.",
                remedy="Call `from_torch` again.",
            )
        found: dict[str, list[Slot]] = {}
        for path, name in self.names.items():
            found.setdefault(name, []).append(held[path])
        return found

    def checked(self, weights: Any, caller: str, *, whole: bool) -> dict[str, Any]:
        """The arrays of a user's dict of weights, which must have all of them if `whole`."""
        if not isinstance(weights, Mapping):
            raise TypeError(
                f"{caller} takes a dict of weights first, such as `model.params | model.frozen | "
                f"model.buffers`, not a {type(weights).__name__}"
            )
        if unknown := [name for name in weights if self.names.get(name) != name]:
            raise ValueError(f"{caller}: the module has no weights named {listed(unknown)}")
        if whole and (missing := [name for name in self.specs if name not in weights]):
            raise ValueError(
                f"{caller}: the weights lack {listed(missing)}; pass `model.params | model.frozen "
                "| model.buffers`"
            )
        arrays = {name: x.data if isinstance(x, Box) else x for name, x in weights.items()}
        buffers = set(self.buffers)
        for name, x in arrays.items():
            if not isinstance(x, jax.Array | np.ndarray | np.generic):
                raise TypeError(
                    f"{caller}: {name!r} is a {type(x).__name__}, not a Tensor or array"
                )
            if name not in buffers and x.shape != self.specs[name].shape:
                shape = self.specs[name].shape
                raise ValueError(
                    f"{caller}: {name!r} has shape {x.shape}, and the module's {shape}"
                )
        return arrays

    def write(self, module: torch.nn.Module, weights: Any) -> None:
        arrays, held = self.checked(weights, "write_back", whole=False), self.slots_in(module)
        if traced := [name for name, x in arrays.items() if is_traced(x)]:
            raise TypeError(
                f"write_back: {listed(traced)} are traced; call it outside jit and grad"
            )
        for name, x in arrays.items():
            values, target = store(x, name).values, held[name][0].tensor
            dtype = getattr(torch, values.dtype.name) if target is None else target.dtype
            if target is None or target.is_meta or target.shape != values.shape:
                value = to_tensor(values, dtype)
                if isinstance(target, torch.nn.Parameter):
                    value = torch.nn.Parameter(value, target.requires_grad)
                for slot in held[name]:
                    slot.holder[slot.key] = value
            elif not _is_rounding_of(values, target, name):
                with torch.no_grad():
                    target.copy_(to_tensor(values, dtype))


def _is_rounding_of(values: Any, tensor: torch.Tensor, name: str) -> bool:
    """Whether a weight is unchanged but for the bits that JAX's narrower dtype dropped."""
    return tensor.element_size() > values.itemsize and np.array_equal(
        to_numpy(tensor, name), values
    )


def _require_convertible(name: str, x: torch.Tensor) -> None:
    if torch.nn.parameter.is_lazy(x):
        cause, remedy = "has no shape yet", "Call the module once before converting it."
    elif x.is_meta:
        cause, remedy = "is on the meta device, and has no values", "Load the weights first."
    elif x.layout != torch.strided or x.is_quantized or x.is_nested or _is_wrapper(x):
        cause, remedy = "is sparse, nested, quantized or distributed", "Make it a dense tensor."
    elif x.requires_grad and jax_dtype(x.dtype).itemsize < x.element_size():
        cause = f"is {x.dtype}, which JAX would round to {jax_dtype(x.dtype)}"
        remedy = "Turn on `jax_enable_x64`, or call `module.float()`."
    else:
        return
    raise ConversionError(f"{name} {cause}.", remedy=remedy)


def _is_wrapper(x: torch.Tensor) -> bool:
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
