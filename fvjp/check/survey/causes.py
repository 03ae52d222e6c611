"""What is behind a fault. Each sentence is given only where a test at that point bears it out."""

from collections.abc import Collection, Sequence

import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.judge.verdict import Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Vector
from fvjp.check.trace.subject import Subject

DECLARE = "If that is on purpose, declare it with `reference=` or `trust=`."
MOST_EQUATIONS = 300
"""To find where a NaN is made, the backward is run a step at a time, and each step is compiled."""
SIGNS = {"div": "/", "mul": "·", "add": " + ", "add_any": " + ", "sub": " − "}


def close(a: Vector, b: Vector) -> bool:
    return bool(np.allclose(a, b, rtol=1e-3, atol=1e-5 * np.abs(b).max(initial=0)))


def is_linear(subject: Subject, verdict: Verdict) -> bool:
    """Whether the backward is linear in the cotangent, at the point of this fault."""
    point = verdict.point
    other = np.random.default_rng(0).normal(size=len(point.cotangent))

    def pull(cotangent: Vector) -> Vector:
        return subject.rule(point.pulling(cotangent)).gradient

    second = pull(other)
    if not np.isfinite(second).all():
        return True
    size = np.abs(point.cotangent).max()
    if size == 0:
        return not pull(point.cotangent).any()
    first = pull(point.cotangent) / size
    return close(pull(other - 2 * point.cotangent / size), second - 2 * first)


def nonlinearity(subject: Subject, point: Point) -> str:
    def pull(factor: float) -> Vector:
        return subject.rule(point.pulling(factor * point.cotangent)).gradient

    if close(pull(0), pull(1)) and close(pull(-1), pull(1)):
        return "It ignores the cotangent."
    if close(pull(1e12), pull(1e13)) and close(1e13 * pull(1e-13), 1e12 * pull(1e-12)):
        return f"It clips the cotangent. {DECLARE}"
    return f"Its gradient for a sum of cotangents is not the sum of theirs. {DECLARE}"


def _origin(subject: Subject, verdict: Verdict, leaf: int) -> str | None:
    jaxpr, point = subject.own_gradient, verdict.point
    cost = jaxprs.cost_of(jaxpr)
    if cost.equations > MOST_EQUATIONS or jaxprs.primitive_names(jaxpr) & {"while", "scan"}:
        return None
    args = [*subject.inputs.arrays(point.x), *point.fixed, *subject.outputs.arrays(point.cotangent)]
    overflows = verdict.kind is Kind.OVERFLOW
    is_bad = (
        np.isnan if not overflows and np.isnan(verdict.got).any() else lambda y: ~np.isfinite(y)
    )
    origin = jaxprs.origin_of(is_bad, jaxpr, args, leaf - subject.count)
    if origin is None:
        return None
    operands = [f"{x + 0.0:g}" for x in origin.operands]
    step = f"{origin.primitive}({', '.join(operands)})"
    if origin.primitive in SIGNS and len(operands) == 2:
        step = SIGNS[origin.primitive].join(operands)
    if overflows and np.isinf(origin.result):
        return f"The step {step} leaves the dtype's range, although the gradient fits."
    return f"It comes from the step {step}."


def cause_of(subject: Subject, verdict: Verdict, leaf: int, names: Sequence[str]) -> str | None:
    if verdict.kind is Kind.VALUE:
        return None if verdict.in_body else "The rule's forward pass does not compute the function."
    if verdict.kind in (Kind.NAN, Kind.OVERFLOW):
        return _origin(subject, verdict, leaf)
    if verdict.kind is Kind.PRECISION:
        return "The same steps are right in float64."
    split = subject.inputs.split
    got, want, wrong, x = (
        split(v)[leaf] for v in (verdict.got, verdict.want, verdict.wrong, verdict.point.x)
    )
    if verdict.kind is Kind.KINK:
        return _at_kink(verdict.got[verdict.wrong], verdict.want[verdict.wrong])
    counts = {*subject.inputs.sizes, *(n for shape in subject.inputs.shapes for n in shape)}
    known = np.isfinite(want) & np.isfinite(got)
    if not known.any():
        return None
    if not got.any():
        return f"The rule gives this argument no gradient here. {DECLARE}"
    if known.all() and not want.any():
        return f"The function is flat here. {DECLARE}"
    if cause := _factor(got[known], want[known], counts):
        return cause
    if got.ndim > 1 and got.shape[-1] == got.shape[-2] and close(got, want.swapaxes(-1, -2)):
        return "The gradient is transposed."
    for name, other in zip(names, split(verdict.want)):
        if name != names[leaf] and other.shape == got.shape and close(got, other):
            return f"This is the gradient of {name}: the two are swapped."
    if got.size > 2 and close(np.sort(got, None), np.sort(want, None)):
        return "The values are right but in the wrong places."
    if _overwrites(subject) and close(
        split(subject.accumulating(verdict.point).gradient)[leaf], want
    ):
        return (
            "Repeated indices overwrite each other: with `.at[i].add` for `.at[i].set` it is right."
        )
    for side, is_on in (("negative", x < 0), ("positive", x > 0)):
        if wrong.sum() > 1 and np.array_equal(wrong, is_on) and not is_on.all():
            factor = _factor(got[wrong], want[wrong], ()) or ""
            return f"It is wrong exactly where the input is {side}. {factor}".strip()
    return None


def _at_kink(got: Vector, want: Vector) -> str | None:
    if not got.any():
        return "The gradient is dropped on this very point."
    if len(got) > 1 and close(got, np.full_like(got, want.sum())):
        return "Each tied entry gets the whole gradient: divide by their count, or pick one."
    return None


def _factor(got: Vector, want: Vector, counts: Collection[int]) -> str | None:
    if not want.any():
        return None
    factor = float(got @ want / (want @ want))
    if not factor or not np.allclose(got, factor * want, rtol=1e-5, atol=1e-7 * np.abs(got).max()):
        return None
    if np.isclose(factor, -1):
        return "The sign is flipped."
    if np.count_nonzero(want) < 2:
        return None  # One pair of numbers always has a ratio.
    for n in set(counts) - {0, 1, 2}:
        for name, value in {f"{n}": n, f"1/{n}": 1 / n, f"{n}/{n - 1}": n / (n - 1)}.items():
            if np.isclose(factor, value, rtol=1e-5, atol=0):
                return f"It is off by a constant factor of {name}."
    return f"It is off by a constant factor of {factor:.6g}."


def _overwrites(subject: Subject) -> bool:
    forward, both = map(jaxprs.primitive_names, (subject.stripped, subject.rule_jaxpr))
    return "gather" in forward and "scatter" in both - forward
