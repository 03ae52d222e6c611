"""`from_torch`, and what it returns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jax import Array

from fvjp._tensor import Tensor

if TYPE_CHECKING:
    import torch


class ConvertedModule:
    """A PyTorch module as three dicts of Tensors and a pure function. `from_torch` makes one."""

    params: dict[str, Tensor]
    """The parameters that require a gradient, named as in `named_parameters()`."""
    frozen: dict[str, Tensor]
    """The parameters that do not."""
    buffers: dict[str, Tensor]
    """Named as in `named_buffers()`."""

    def __init__(self, module: "torch.nn.Module", example: Any = None) -> None:
        from fvjp._torch import calls, weights

        self._module, self._weights = module, weights.Weights(module)
        self.params = self._weights.read(module, self._weights.params)
        self.frozen = self._weights.read(module, self._weights.frozen)
        self.buffers = self._weights.read(module, self._weights.buffers)
        self._examples: calls.Examples = {}
        if example is not None:
            arrays = self.params | self.frozen | self.buffers
            self._examples = calls.branches_of(module, self._weights, arrays, example)

    def apply(
        self,
        weights: Mapping[str, Any],
        /,
        *args: Any,
        key: Array | None = None,
        train: bool | None = None,
        **kwargs: Any,
    ) -> tuple[Any, dict[str, Tensor]]:
        """What `module(*args, **kwargs)` returns with these weights, and every buffer afterwards.

        Arrays and Tensors among the arguments are traced, and all else is static. The output is
        a pytree of Tensors, with a dict for each of transformers' outputs.

        Args:
            weights: all of `params | frozen | buffers`, or others under the same names.
            key: a JAX random key, for a module that draws numbers, as dropout does.
            train: `module.train(train)` for this call. By default each submodule's own mode.
        """
        from fvjp._torch import calls

        if train is not None and not isinstance(train, bool):
            raise TypeError(
                f"apply: train must be True, False or None, not a {type(train).__name__}; "
                'under jit, make it static with static_argnames="train"'
            )
        arrays = self._weights.checked(weights, "apply", whole=True)
        key = key.data if isinstance(key, Tensor) else key
        call = args, kwargs
        return calls.run(self._module, self._weights, self._examples, arrays, call, key, train)

    def write_back(self, weights: Mapping[str, Any]) -> None:
        """Copy some or all of the weights into the module, in its own dtypes and on its devices."""
        self._weights.write(self._module, weights)

    def __repr__(self) -> str:
        groups = {"params": self.params, "frozen": self.frozen, "buffers": self.buffers}
        sizes = (
            f"{sum(x.numel() for x in group.values()):,} in {n}" for n, group in groups.items()
        )
        return f"ConvertedModule({type(self._module).__name__}: {', '.join(sizes)})"


def from_torch(
    module: "torch.nn.Module", example: Mapping[str, Any] | tuple[Any, ...] | None = None
) -> ConvertedModule:
    """Convert an unmodified `torch.nn.Module`, to run and train it on fvjp's ops.

        model = fvjp.from_torch(module)
        out, buffers = model.apply(model.params | model.frozen | model.buffers, x)

    Args:
        example: a dict of keyword arguments or a tuple of positional ones. It is needed only for
            a module that branches on a tensor's values. The way that each branch goes on the
            example is recorded, and is checked on every later batch.

    Raises:
        ConversionError: here or in `apply`, for what cannot be converted.
    """
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note('from_torch needs PyTorch, which the extra "torch" installs.')
        raise
    if not isinstance(module, torch.nn.Module):
        hint = "; fvjp.tensor converts a tensor" if isinstance(module, torch.Tensor) else ""
        raise TypeError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}{hint}")
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise TypeError("from_torch takes the module itself, not what torch.jit made of it")
    return ConvertedModule(module, example)
