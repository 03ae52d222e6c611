"""From a function of pytrees to a function of a flat list of arrays, and back."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fvjp._jax import ClosedJaxpr, fill, is_float, is_traced, pick


class NoGradient(TypeError):
    """The function has no float argument or no float result."""


def is_array(leaf: Any) -> bool:
    is_numpy = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OSUMm"
    return is_numpy or isinstance(leaf, jax.Array)


def name_of(f: Callable[..., Any]) -> str:
    name = getattr(getattr(f, "func", f), "__name__", type(f).__name__)
    return "f" if name == "<lambda>" else name


def describe(error: BaseException) -> str:
    first_paragraph = str(error).strip().split("\n\n")[0]
    return f"{type(error).__name__}: {first_paragraph}"


def parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        declared = list(inspect.signature(f).parameters.values())
    except ValueError:  # Some builtins have no signature.
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"args[{i}]" for i in range(len(names), count))][:count]


def leaf_name(parameter: str, path: Sequence[Any]) -> str:
    """Such as `params.layers[0].weight`. A Tensor is named as if it were its array."""
    is_key = [isinstance(step, jax.tree_util.DictKey) for step in path]
    steps = [f".{step.key}" if key else str(step) for step, key in zip(path, is_key)]
    is_tensor = steps[-1:] == [".data"] and not is_key[-1]
    return parameter + "".join(steps[:-1] if is_tensor else steps)


class Arguments:
    """The leaves of a call: floats to differentiate, other arrays, and static values.

    Python floats count as floats if `scalars`, and other arrays as static unless `arrays`.
    """

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], scalars: bool = True, arrays: bool = True
    ) -> None:
        self.modes = scalars, arrays
        self.parameters = parameter_names(f, len(args))
        with_paths, self.tree = jax.tree.flatten_with_path(tuple(args))
        self.leaves = [leaf for _, leaf in with_paths]
        names = [leaf_name(self.parameters[path[0].idx], path[1:]) for path, _ in with_paths]
        for name, leaf in zip(names, self.leaves):
            if is_traced(leaf):
                raise TypeError(f"compare needs concrete inputs, but {name} is being traced")
            if isinstance(leaf, complex) or (is_array(leaf) and np.iscomplexobj(leaf)):
                raise TypeError(f"{name} is complex: pass its real and imaginary parts separately")
        self.is_input = [
            is_float(leaf) if is_array(leaf) else scalars and isinstance(leaf, float)
            for leaf in self.leaves
        ]
        self.is_fixed = [arrays and is_array(leaf) and not is_float(leaf) for leaf in self.leaves]
        self.names = pick(names, self.is_input)
        self.positions = [path[0].idx for path, _ in pick(with_paths, self.is_input)]
        self.inputs = [jnp.asarray(leaf) for leaf in pick(self.leaves, self.is_input)]
        self.fixed = [jnp.asarray(leaf) for leaf in pick(self.leaves, self.is_fixed)]
        python = [not is_array(leaf) for leaf in pick(self.leaves, self.is_input)]
        self.is_setting = [is_python and not all(python) for is_python in python]
        """A Python float beside arrays is a setting, such as a slope: the search leaves it be."""

    def rebuild(self, inputs: Sequence[Any], fixed: Sequence[Any]) -> tuple[Any, ...]:
        leaves = fill(fill(self.leaves, self.is_input, inputs), self.is_fixed, fixed)
        return jax.tree.unflatten(self.tree, leaves)

    def trace(self, f: Callable[..., Any], at_least_float32: bool = False) -> ClosedJaxpr:
        """`f` as a function from (inputs, fixed) to its float results."""
        count = len(self.inputs)

        def flat(*arrays: Any) -> list[Any]:
            results = jax.tree.leaves(f(*self.rebuild(arrays[:count], arrays[count:])))
            parts = (
                (y.real, y.imag) if jnp.iscomplexobj(y) else (y,)
                for y in results
                if isinstance(y, jax.Array) or is_array(y)
            )
            return [y for part in parts for y in part if is_float(y)]

        widen = [at_least_float32 and x.dtype.itemsize < 4 for x in self.inputs]
        inputs = [x.astype(np.float32) if wide else x for x, wide in zip(self.inputs, widen)]
        # Only shapes and dtypes, so that the trace is not tied to the example's devices.
        avals = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=jax.typeof(x).weak_type)
            for x in (*inputs, *self.fixed)
        ]
        return jax.make_jaxpr(flat)(*avals)
