"""Turns a function of arrays into one that takes Tensors and is compiled once per template."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, wraps
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, cast, overload

import jax
import jax.numpy as jnp
from jax import Array

from fvjp._core.box import Box
from fvjp._core.dtypes import as_dtype, free_promotion, is_complex, require_real
from fvjp._core.faults import Fault, checked_by_caller, guarded
from fvjp._core.integers import refusing_overflow, with_overflow_as_na
from fvjp._core.limits import require_size
from fvjp._core.parameters import Parameter, join
from fvjp._jax import with_automatic_sharding

F = TypeVar("F", bound=Callable[..., Any])

_TEMPLATES_KEPT = 1024
"""Per function. Bounds the memory of a loop that passes ever new options."""
_ALIASES = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim"}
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
        options: "Staging",
    ) -> None:
        self._function, self._signature = function, signature
        self._compile, self._options = compile, options
        self._creates = options.get("creates", False)
        self._is_real = not options.get("complex", False)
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
        if not boxes and not self._creates:
            return result
        box = boxes[0] if boxes else Box.public
        return box(result) if isinstance(result, Array) else jax.tree.map(box, result)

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
        if any(each.name == "key" for each in positional):
            names = tuple(self._options.get("random_key", n) if n == "key" else n for n in names)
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
            if self._is_real:
                _refuse_complex(parameters, values)
            return self._function(*values[:count], **dict(zip(names, values[count:])))

        specialized.__name__ = specialized.__qualname__ = self._function.__name__
        run = self._compile(specialized) if self._compile else specialized
        if "check" in self._options:
            places = map(_Place, itertools.count())
            values = [join(item, places) for item in template]
            bound = self._signature.bind(*values[:count], **dict(zip(names, values[count:])))
            bound.apply_defaults()
            run = _followed_by(self._options["check"], bound.arguments, run)
        return refusing_overflow(run) if "overflow" in self._options else run


def _refuse_complex(parameters: Sequence[Parameter], values: Sequence[Any]) -> None:
    for parameter, value in zip(parameters, values):
        if parameter.takes_arrays:
            require_real(**{parameter.name: value})
        elif parameter.name == "dtype" and value is not None and is_complex(as_dtype(value)):
            raise TypeError(f"dtype must be real, not {as_dtype(value)}")


class _Place(NamedTuple):
    """Stands for an operand."""

    number: int


def _followed_by(
    check: Callable[..., Fault | None], arguments: dict[str, Any], run: Callable[..., Any]
) -> Callable[..., Any]:
    wanted = [arguments[name] for name in inspect.signature(check).parameters]

    def checked(*operands: Any) -> Any:
        result = run(*operands)  # First, so that `check` may rely on the shapes and options.
        fault = check(*[operands[x.number] if type(x) is _Place else x for x in wanted])
        return result if fault is None else guarded(result, fault)

    return checked


def compiled(function: Callable[..., Any], *, inline: bool = False) -> Callable[..., Any]:
    """`jax.jit`, for a function of arrays that need not mind how they are sharded."""

    @wraps(function)
    def traced(*given: Any) -> Any:
        operands = [jnp.asarray(x) for x in given]
        with free_promotion():
            return jax.tree.map(_finished, with_automatic_sharding(function, operands))

    return jax.jit(traced, inline=inline)


def _finished(x: Array) -> Array:
    """A result: of a size that a machine could hold, and not weakly typed."""
    require_size(x.shape)
    return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x


class Staging(TypedDict, total=False):
    """The options of `op` and `staged`."""

    jit: bool
    """If false the body runs on every call, as one whose shapes depend on values must."""
    check: Callable[..., Fault | None]
    """Runs on every call, and may look at values that are known, such as indices.

    It gets the arguments that its parameters name, and returns what it cannot decide yet.
    """
    known: Mapping[str, Callable[[Any], bool]]
    """For parameters annotated `Array | float`, which Python numbers the body needs to see."""
    overflow: Literal["estimated", "marked"]
    """For an op that computes integers from its operands' values, how its result gets NA.

    "estimated" runs the op on floats too, and "marked" says that the body sees to it. Either way
    an NA in a known result raises.
    """
    complex: bool
    """Whether the op is right for complex operands and a complex `dtype`, which it else refuses."""
    creates: bool
    """Whether the result is a Tensor although no argument is one."""
    random_key: str
    """The parameter that `key=` stands for, where a tensor named `key` is given by position."""


def stage(function: Callable[..., Any], **options: Unpack[Staging]) -> Staged:
    """Stage `function` as its annotations say: see `Parameter.annotated`."""
    known = options.get("known", {})
    return Staged(
        with_overflow_as_na(function) if options.get("overflow") == "estimated" else function,
        inspect.signature(function, eval_str=True),
        lambda p: Parameter.annotated(p.name, p.annotation, known.get(p.name)),
        _compiled_op if options.get("jit", True) else None,
        options,
    )


def _compiled_op(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled(checked_by_caller()(function))


@overload
def staged(function: F, /) -> F: ...
@overload
def staged(**options: Unpack[Staging]) -> Callable[[F], F]: ...
def staged(function: Callable[..., Any] | None = None, /, **options: Unpack[Staging]) -> Any:
    """Compile a private helper as `op` does a public function.

    It lets complex numbers in, since the op that calls it has refused them if it must.
    """
    if function is None:
        return partial(staged, **options)
    options.setdefault("complex", True)
    run = stage(function, **options).run
    return wraps(function)(lambda *args, **kwargs: run(args, kwargs))
