"""From a function of pytrees to a function of a flat list of arrays, and back."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fvjp._jax import ClosedJaxpr, fill, is_differentiable, is_float, is_traced, pick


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


def is_complex(leaf: Any) -> bool:
    return (
        jnp.issubdtype(leaf.dtype, jnp.complexfloating) if is_array(leaf) else type(leaf) is complex
    )


def to_parts(arrays: Iterable[Any]) -> list[Any]:
    """Each complex array as its real and imaginary parts, which is how the checker sees it."""
    return [part for x in arrays for part in ((x.real, x.imag) if is_complex(x) else (x,))]


def from_parts(
    parts: Iterable[Any], pairs: Iterable[bool], combine: Callable[[Any, Any], Any] | None = None
) -> list[Any]:
    """The arrays that `to_parts` was given. `pairs` says which were complex."""
    remaining, combine = iter(parts), combine or (lambda real, imag: real + 1j * imag)
    return [
        combine(next(remaining), next(remaining)) if pair else next(remaining) for pair in pairs
    ]


class Leaves(NamedTuple):
    """The names of the float arrays in a pytree, and which of them are complex."""

    names: list[str]
    pairs: list[bool]

    @property
    def part_names(self) -> list[str]:
        endings = ((".real", ".imag") if pair else ("",) for pair in self.pairs)
        return [name + end for name, ends in zip(self.names, endings) for end in ends]

    @property
    def owners(self) -> list[int]:
        """For each part, which array it is of."""
        return [i for i, pair in enumerate(self.pairs) for _ in range(1 + pair)]


class Arguments:
    """The leaves of a call: floats to differentiate, other arrays, and static values.

    Python floats count as floats if `scalars`, and other arrays as static unless `arrays`. The
    floats in `symmetric` reach the function as their symmetric part.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        scalars: bool = True,
        arrays: bool = True,
        symmetric: Collection[int] = (),
    ) -> None:
        self.f, self.args, self.symmetric = f, tuple(args), symmetric
        self.modes = scalars, arrays
        self.parameters = parameter_names(f, len(args))
        with_paths, self._tree = jax.tree.flatten_with_path(tuple(args))
        self._leaves = [leaf for _, leaf in with_paths]
        names = [leaf_name(self.parameters[path[0].idx], path[1:]) for path, _ in with_paths]
        for name, leaf in zip(names, self._leaves):
            if is_traced(leaf):
                raise TypeError(f"compare needs concrete inputs, but {name} is being traced")
        self.is_input = [
            is_differentiable(leaf)
            if is_array(leaf)
            else scalars and isinstance(leaf, float | complex)
            for leaf in self._leaves
        ]
        self.is_fixed = [arrays and is_array(x) and not is_differentiable(x) for x in self._leaves]
        self.floats: list[Any] = [jnp.asarray(leaf) for leaf in pick(self._leaves, self.is_input)]
        self.fixed = [jnp.asarray(leaf) for leaf in pick(self._leaves, self.is_fixed)]
        self.leaves = Leaves(pick(names, self.is_input), [*map(is_complex, self.floats)])
        self.fixed_names = pick(names, self.is_fixed)
        positions = [path[0].idx for path, _ in pick(with_paths, self.is_input)]
        python = [not is_array(leaf) for leaf in pick(self._leaves, self.is_input)]
        self.settings = [is_python and not all(python) for is_python in python]
        """A Python float beside arrays is a setting, such as a slope: the search leaves it be."""

        # These have an entry for each real array that is differentiated.
        self.inputs, self.names = to_parts(self.floats), self.leaves.part_names
        self.positions = [positions[i] for i in self.leaves.owners]
        self.is_setting = [self.settings[i] for i in self.leaves.owners]

    def rebuild(self, floats: Sequence[Any], fixed: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, with these arrays of any library in place of their own."""
        floats = [
            (x + x.conj().swapaxes(-1, -2)) / 2 if i in self.symmetric else x
            for i, x in enumerate(floats)
        ]
        leaves = fill(fill(self._leaves, self.is_input, floats), self.is_fixed, fixed)
        return jax.tree.unflatten(self._tree, leaves)

    def example(self, floats: Sequence[Any], fixed: Sequence[Any]) -> tuple[Any, ...]:
        """`rebuild`, with the settings as they were given."""
        given = zip(pick(self._leaves, self.is_input), self.settings, floats)
        return self.rebuild([old if is_setting else new for old, is_setting, new in given], fixed)

    def trace(
        self, f: Callable[..., Any], types: Sequence[Any] | None = None
    ) -> tuple[ClosedJaxpr, Leaves]:
        """`f` as a function from (inputs, fixed) to its float results, and what those are."""
        count, results = len(self.inputs), Leaves([], [])

        def flat(*arrays: Any) -> list[Any]:
            floats = from_parts(arrays[:count], self.leaves.pairs, jax.lax.complex)
            returned = jax.tree.leaves_with_path(f(*self.rebuild(floats, arrays[count:])))
            found = [(path, y) for path, y in returned if is_array(y) and is_differentiable(y)]
            results.names.extend(leaf_name("result", path) for path, _ in found)
            results.pairs.extend(is_complex(y) for _, y in found)
            return to_parts(y for _, y in found)

        return jax.make_jaxpr(flat)(*(types or self.types())), results

    def types(self, at_least_float32: bool = False) -> list[jax.ShapeDtypeStruct]:
        """Only shapes and dtypes, so that a trace is not tied to the example's devices."""
        return [
            jax.ShapeDtypeStruct(
                x.shape,
                np.float32 if at_least_float32 and is_half(x) else x.dtype,
                weak_type=jax.typeof(x).weak_type,
            )
            for x in (*self.inputs, *self.fixed)
        ]


def is_half(x: Any) -> bool:
    """Whether `x` holds floats of less than 32 bits."""
    return is_float(x) and x.dtype.itemsize < 4
