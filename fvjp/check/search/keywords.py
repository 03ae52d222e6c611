"""The other options to try: flags flipped, and small numbers stepped."""

import inspect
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
    return [0, -1] if value is None and name in AXES else []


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
