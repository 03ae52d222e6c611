"""The other options to try: flags flipped, small numbers stepped, and named modes."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from typing import Any, Literal, get_args, get_origin

from fvjp.check.trace.arguments import parameter_names

Setting = dict[str, Any]
"""Values for some of a function's parameters, by name."""

SMALL = 16
"""A larger integer is taken for a size or a limit, which one more would not change."""
MOST_PAIRS = 8
AXES = {"axis", "dim"}
SIGNED = {*AXES, "offset", "diagonal", "shift"}
"""These mean something at 0 and below. Others, such as a stride, most often do not."""
IN_PLACE_OF_NONE: dict[type, Any] = {bool: True, int: 2, float: 0.75}
"""For an option that is off by default, and annotated `float | None` or the like."""
NOT_MATHEMATICS = {"debug", "verbose", "interpret"}


def choices(
    f: Callable[..., Any],
    args: Sequence[Any],
    declared: bool | Mapping[str, Sequence[Any]],
    search: bool,
) -> dict[str, list[Any]]:
    """For each option, the values to try in place of the example's."""
    found: dict[str, list[Any]] = {}
    stated = {} if isinstance(declared, bool) else {k: list(v) for k, v in declared.items()}
    if declared is False or not search:
        return stated
    try:
        signature = inspect.signature(f)
        given = signature.bind(*args).arguments
    except (TypeError, ValueError):  # It has no signature, or one that is not its own.
        signature, given = inspect.Signature(), {}
    for name, parameter in signature.parameters.items():
        value = given.get(name, parameter.default)
        # A float among the arguments is differentiated, and has its own search.
        if name not in NOT_MATHEMATICS and not (name in given and isinstance(value, float)):
            found[name] = _others(name, value, parameter.annotation)
            if isinstance(value, str) and not found[name]:
                found[name] = [other for other in _compared_with(f, name) if other != value]
    return found | stated


def _others(name: str, value: Any, annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return [other for other in get_args(annotation) if other != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int) and abs(value) <= SMALL:
        below = [value - 1] if name in SIGNED or value > 1 else []
        return [value + 1, *below]
    if isinstance(value, float) and abs(value) < float("inf"):
        return [float(f"{0.75 * value:.3g}") if value else 0.25]
    if value is None and name not in AXES:
        return [IN_PLACE_OF_NONE[kind] for kind in IN_PLACE_OF_NONE if annotation == kind | None]
    return [0, -1] if value is None else []


def _compared_with(f: Callable[..., Any], name: str) -> list[str]:
    """The strings that the function's source compares this parameter with."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(getattr(f, "func", f))))
    except (OSError, TypeError, SyntaxError):  # It has no source, or is a part of a line.
        return []
    strings = (
        node.value
        for test in ast.walk(tree)
        if isinstance(test, ast.Compare) and ast.unparse(test.left) == name
        for node in ast.walk(test)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    return list(dict.fromkeys(strings))


def singles(options: Mapping[str, Sequence[Any]]) -> list[Setting]:
    """Flags first, since a backward most often forgets those."""
    each = [{name: value} for name, values in options.items() for value in values]
    return sorted(each, key=lambda setting: bool not in map(type, setting.values()))


def pairs(options: Mapping[str, Sequence[Any]]) -> Iterator[Setting]:
    varied = dict.fromkeys(name for setting in singles(options) for name in setting)
    every = (
        dict(zip(names, values))
        for names in combinations(varied, 2)
        for values in product(*(options[name] for name in names))
    )
    return islice(every, MOST_PAIRS)


def applied(
    f: Callable[..., Any], args: Sequence[Any], setting: Setting
) -> tuple[tuple[Any, ...], Setting]:
    """The positional arguments and the keywords of a call with these options."""
    names = parameter_names(f, len(args))
    changed = tuple(setting.get(name, arg) for name, arg in zip(names, args))
    return changed, {name: value for name, value in setting.items() if name not in names}
