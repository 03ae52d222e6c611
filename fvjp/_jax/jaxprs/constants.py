"""The constants that a function compares its inputs against."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from fvjp._jax.tracing import is_float

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp"}
SAME_VALUES = {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy", "abs"}
SAME_ENTRIES = SAME_VALUES - {"abs"} | {"slice", "transpose", "pad", "dynamic_slice"}


def thresholds(jaxpr: Any) -> list[float]:
    """The magnitudes at which an input meets a constant that the function compares against.

    `x / 6 + 0.5 < 1` gives 1 and 3: the constant, and the input that reaches it.
    """
    found: list[float] = []
    consts = {
        var: float(np.ravel(const)[0])
        for var, const in zip(jaxpr.jaxpr.constvars, jaxpr.consts)
        if np.size(const) == 1 and is_float(var.aval)
    }
    _collect_thresholds(jaxpr.jaxpr, consts, found)
    rounded = (abs(float(np.float32(c))) for c in found if 1e-30 < abs(c) < 1e30)
    return list(dict.fromkeys(rounded))


def _collect_thresholds(jaxpr: Any, consts: dict[Any, float], found: list[float]) -> None:
    lines: dict[Any, tuple[float, float]] = {}  # A variable as slope * something + offset.

    def constant(atom: Any) -> float | None:
        if not isinstance(atom, Literal):
            return consts.get(atom)
        return float(np.real(atom.val)) if np.ndim(atom.val) == 0 and is_number(atom) else None

    def is_number(atom: Any) -> bool:
        return jnp.issubdtype(atom.aval.dtype, jnp.number)

    for eqn in jaxpr.eqns:
        name, known = eqn.primitive.name, [constant(v) for v in eqn.invars]
        # A loop's condition holds a tolerance, which is no threshold of the function.
        for sub in jaxprs_in_params({k: v for k, v in eqn.params.items() if k != "cond_jaxpr"}):
            passed = zip(reversed(sub.invars), reversed(known))
            _collect_thresholds(sub, {v: c for v, c in passed if c is not None}, found)
        values = [c for c in known if c is not None]
        unknown = [v for v, c in zip(eqn.invars, known) if c is None]
        if not unknown and values and (name in SAME_VALUES or name == "neg"):
            consts[eqn.outvars[0]] = -values[0] if name == "neg" else values[0]
        if (
            len(unknown) != 1
            or isinstance(unknown[0], Literal)
            or not hasattr(unknown[0].aval, "dtype")
        ):
            continue
        slope, offset = lines.get(unknown[0], (1.0, 0.0))
        if name in COMPARISONS and is_float(unknown[0].aval):
            found += [c for value in values for c in ((value - offset) / slope, value)]
        if name in SAME_VALUES or name in ("max", "min", "clamp"):
            lines[eqn.outvars[0]] = slope, offset
        elif name in ("add", "sub") and values:
            lines[eqn.outvars[0]] = (
                (slope, offset + values[0])
                if name == "add"
                else (slope, offset - values[0])
                if known[0] is None
                else (-slope, values[0] - offset)
            )
        elif name in ("mul", "div") and values and 0 < abs(values[0]) < np.inf:
            factor = values[0] if name == "mul" else 1 / values[0]
            if (name == "mul" or known[0] is None) and slope * factor != 0:
                lines[eqn.outvars[0]] = slope * factor, offset * factor


def singled_out_integers(jaxpr: ClosedJaxpr, count: int) -> list[tuple[int, int]]:
    """Which of the last `count` inputs is tested for equality with which integer."""
    found: list[tuple[int, int]] = []
    _follow(jaxpr.jaxpr, [*map(_Input, range(count))], found)
    return list(dict.fromkeys(found))


class _Input(NamedTuple):
    """Stands for any array that holds entries of this input."""

    position: int


def _follow(jaxpr: Any, args: list[Any], found: list[tuple[int, int]]) -> list[Any]:
    """Run on `_Input`s, ints and `None`s, and note which input is held equal to which int."""
    known = dict(zip(reversed(jaxpr.invars), reversed(args)))

    def read(atom: Any) -> _Input | int | None:
        if not isinstance(atom, Literal):
            return known.get(atom)
        value = np.asarray(atom.val)
        return value.item() if value.ndim == 0 and value.dtype.kind in "iu" else None

    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, [*map(read, eqn.invars)]
        if name in SAME_ENTRIES:
            known[eqn.outvars[0]] = operands[0]
        elif name in ("eq", "ne"):
            pairs = (operands, operands[::-1])
            found += [(a.position, b) for a, b in pairs if type(a) is _Input and type(b) is int]
        elif name != "while":  # Whose operands do not line up with its body's.
            for inner in jaxprs_in_params(eqn.params):
                results = _follow(inner, operands, found)
                if name == "jit":
                    known.update(zip(eqn.outvars, results))
    return [*map(read, jaxpr.outvars)]
