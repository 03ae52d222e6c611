"""The short form of an op that maps floats to floats, element by element."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from jax import Array

from fvjp._core import op, require_floating, require_inexact, rule
from fvjp._ops.elementwise.operands import joined

F = TypeVar("F", bound=Callable[..., Any])


def elementwise(
    backward: Callable[..., Any],
    *,
    integers: bool = True,
    complex: bool = False,
    name: str | None = None,
    aliases: Sequence[str] = (),
) -> Callable[[F], F]:
    """Declare an op and its rule, from its formula and `backward(g, y, *tensors, **options)`.

    The parameters annotated `Array` are broadcast and promoted. With `integers` those become
    floats, and without it they are refused. With `complex`, both formulas hold for complex numbers.
    """

    def declare(formula: Any) -> Any:
        signature = inspect.signature(formula)
        tensors = [p.name for p in signature.parameters.values() if p.annotation is Array]

        def forward(*xs: Array, **options: Any) -> Array:
            return formula(**dict(zip(tensors, xs)), **options)

        forward.__name__ = formula.__name__
        paired = rule(forward)
        paired.backward(backward)

        @wraps(formula)
        def body(*args: Any, **kwargs: Any) -> Array:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            xs = joined(floating=integers, **{each: bound.arguments.pop(each) for each in tensors})
            (require_inexact if complex else require_floating)(**{tensors[0]: xs[0]})
            return paired(*xs, **bound.arguments)

        return op(name=name, aliases=aliases, complex=complex)(body)

    return declare
