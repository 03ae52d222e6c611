"""Turns a function of arrays into one that takes Tensors and is compiled once per template."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.box import Box
from fvjp._core.dtypes import free_promotion
from fvjp._core.meshes import with_automatic_sharding
from fvjp._core.parameters import Parameter, join

F = TypeVar("F", bound=Callable[..., Any])

_TEMPLATES_KEPT = 1024
"""Per function. Bounds the memory of a loop that passes ever new options."""
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
"""NumPy's spellings, which PyTorch accepts too."""
_REFUSED = {
    "out": "out= is not supported, since a tensor never changes: assign the result, `y = op(x)`",
    "requires_grad": "there is no requires_grad: use `fvjp.grad(f)(x)` and `x.detach()`",
}


class Staged:
    """`function`, with its arguments unboxed and checked, and its results boxed again."""

    def __init__(
        self,
        function: Callable[..., Any],
        signature: inspect.Signature,
        parameter_of: Callable[[inspect.Parameter], Parameter],
        compile: Callable[[Callable[..., Any]], Callable[..., Any]] | None,
        check: Callable[..., None] | None = None,
    ) -> None:
        self._function, self._signature = function, signature
        self._compile, self._check = compile, check
        self._named: dict[str, Parameter] = {}
        self._positional: list[Parameter] = []
        self._rest: Parameter | None = None
        self._other: Parameter | None = None
        for name, declared in signature.parameters.items():
            parameter = parameter_of(declared)
            if declared.kind is declared.VAR_POSITIONAL:
                self._rest = parameter
            elif declared.kind is declared.VAR_KEYWORD:
                self._other = parameter
            else:
                self._named[name] = parameter
                if declared.kind is not declared.KEYWORD_ONLY:
                    self._positional.append(parameter)
        self._specialized = lru_cache(_TEMPLATES_KEPT)(self._specialize)

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands: list[Any] = []
        boxes: list[type[Box]] = []
        parameters = self._positional if len(args) <= len(self._positional) else self._for(args)
        template = [p.split(value, operands, boxes) for p, value in zip(parameters, args)]
        names: tuple[str, ...] = ()
        if kwargs:
            if not (kwargs.keys() <= self._named.keys() or self._other):
                kwargs = self._respelled(kwargs)
            names = tuple(kwargs)
            template += [self._called(name).split(kwargs[name], operands, boxes) for name in names]
        result = self._specialized(names, *template)(*operands)
        if not boxes:
            return result
        return boxes[0](result) if isinstance(result, Array) else jax.tree.map(boxes[0], result)

    def forget(self) -> None:
        """Drop all that has been compiled."""
        self._specialized.cache_clear()

    def _for(self, args: Sequence[Any]) -> list[Parameter]:
        """The parameter of each positional argument."""
        extra = len(args) - len(self._positional)
        if extra <= 0:
            return self._positional[: len(args)]
        if self._rest is None:
            names = ", ".join(parameter.name for parameter in self._positional)
            raise TypeError(f"got {len(args)} positional arguments, but takes only ({names})")
        return self._positional + [self._rest] * extra

    def _called(self, name: str) -> Parameter:
        return self._named.get(name) or cast(Parameter, self._other)

    def _respelled(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for given, value in kwargs.items():
            name = given if given in self._named else _ALIASES.get(given, given)
            if name in self._named and (name == given or name not in kwargs):
                found[name] = value
            elif name not in _REFUSED:
                raise TypeError(f"{given}= is not supported; it takes {', '.join(self._named)}")
            elif value is not None and value is not False:
                raise TypeError(_REFUSED[name])
        return found

    def _specialize(self, names: tuple[str, ...], *template: Any) -> Callable[..., Any]:
        count = len(template) - len(names)
        positional = self._for(template[:count])
        if "dropout_key" in self._named and any(each.name == "key" for each in positional):
            # Every random op takes `key=`, but attention has a tensor of that name too.
            names = tuple("dropout_key" if name == "key" else name for name in names)
        parameters = [*positional, *map(self._called, names)]
        checked = False

        def specialized(*operands: Any) -> Any:
            nonlocal checked
            remaining = iter(operands)
            values = [join(item, remaining) for item in template]
            if not checked:
                for parameter, value in zip(parameters, values):
                    parameter.check(value)
                checked = True
            return self._function(*values[:count], **dict(zip(names, values[count:])))

        specialized.__name__ = specialized.__qualname__ = self._function.__name__
        run = self._compile(specialized) if self._compile else specialized
        if self._check is None:
            return run
        places = map(_Place, itertools.count())
        values = [join(item, places) for item in template]
        bound = self._signature.bind(*values[:count], **dict(zip(names, values[count:])))
        bound.apply_defaults()
        return _followed_by(self._check, bound.arguments, run)


class _Place(NamedTuple):
    """Stands for an operand."""

    number: int


def _followed_by(
    check: Callable[..., None], arguments: dict[str, Any], run: Callable[..., Any]
) -> Callable[..., Any]:
    wanted = [arguments[name] for name in inspect.signature(check).parameters]

    def checked(*operands: Any) -> Any:
        result = run(*operands)  # First, so that `check` may rely on the shapes and options.
        check(*[operands[x.number] if type(x) is _Place else x for x in wanted])
        return result

    return checked


def compiled(function: Callable[..., Any], *, inline: bool = False) -> Callable[..., Any]:
    """`jax.jit`, for a function of real arrays that need not mind how they are sharded."""

    @wraps(function)
    def traced(*given: Any) -> Any:
        operands = [jnp.asarray(x) for x in given]
        if any(jnp.issubdtype(x.dtype, jnp.complexfloating) for x in operands):
            raise TypeError("complex tensors are not supported")
        with free_promotion():
            return jax.tree.map(_strongly_typed, with_automatic_sharding(function, operands))

    return jax.jit(traced, inline=inline)


def _strongly_typed(x: Array) -> Array:
    return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x


def stage(
    function: Callable[..., Any], jit: bool = True, check: Callable[..., None] | None = None
) -> Staged:
    """Stage `function` as its annotations say: see `Parameter.annotated`."""
    return Staged(
        function,
        inspect.signature(function, eval_str=True),
        lambda declared: Parameter.annotated(declared.name, declared.annotation),
        compiled if jit else None,
        check,
    )


def staged(function: F) -> F:
    """Compile a private helper as `op` does a public function."""
    run = stage(function).run
    return cast(F, wraps(function)(lambda *args, **kwargs: run(args, kwargs)))
