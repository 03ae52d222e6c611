"""The likely cause of a fault, where the two gradients show a pattern."""

from collections.abc import Collection, Sequence

import numpy as np

from fvjp._jax import jaxprs
from fvjp.check.judge.verdict import Verdict
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Vector
from fvjp.check.trace.subject import Subject

DECLARE = "If that is on purpose, declare it with `reference=` or `trust=`."
BY_KIND: dict[str, str] = {
    Kind.VALUE: "The rule's forward pass does not compute the function.",
    Kind.NAN: "Look for 0/0, 0·inf or inf/inf in the backward.",
    Kind.OVERFLOW: "A step of the backward leaves the dtype's range, although the result fits.",
    Kind.PRECISION: "A step of the backward overflows, vanishes or cancels in this dtype.",
}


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


def likely_cause(subject: Subject, verdict: Verdict, leaf: int, names: Sequence[str]) -> str | None:
    if verdict.kind in BY_KIND:
        return BY_KIND[verdict.kind]
    split = subject.inputs.split
    got, want, wrong, x = (
        split(v)[leaf] for v in (verdict.got, verdict.want, verdict.wrong, verdict.point.x)
    )
    if verdict.kind is Kind.KINK:
        return _at_kink(verdict.got[verdict.wrong], verdict.want[verdict.wrong])
    counts = {*subject.inputs.sizes, *(n for shape in subject.inputs.shapes for n in shape)}
    known = np.isfinite(want) & np.isfinite(got)
    if not got.any():
        return f"The rule gives this argument no gradient here. {DECLARE}"
    if not want[known].any():
        return f"The function is flat here, as under a straight-through estimator. {DECLARE}"
    if cause := _factor(got[known], want[known], counts):
        return cause
    if got.ndim > 1 and got.shape[-1] == got.shape[-2] and close(got, want.swapaxes(-1, -2)):
        return "The gradient is transposed."
    for name, other in zip(names, split(verdict.want)):
        if name != names[leaf] and other.shape == got.shape and close(got, other):
            return f"This is the gradient of {name}: the two are swapped."
    if got.size > 2 and close(np.sort(got, None), np.sort(want, None)):
        return "The values are right but in the wrong places: look for a transpose or an index."
    if _overwrites(subject) and (~wrong).any():
        return "Repeated indices overwrite each other: use `.at[i].add`, not `.at[i].set`."
    for side, is_on in (("negative", x < 0), ("positive", x > 0)):
        if wrong.sum() > 1 and np.array_equal(wrong, is_on) and not is_on.all():
            factor = _factor(got[wrong], want[wrong], ()) or ""
            return f"It is wrong exactly where the input is {side}. {factor}".strip()
    return None


def _at_kink(got: Vector, want: Vector) -> str | None:
    if not got.any():
        return (
            "The gradient is dropped on this very point: look for a strict comparison or a guard."
        )
    if len(got) > 1 and close(got, np.full_like(got, got[0])) and abs(got.sum()) > abs(want.sum()):
        return "Each tied entry gets the whole gradient: divide by their count, or pick one."
    return None


def _factor(got: Vector, want: Vector, counts: Collection[int]) -> str | None:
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
                return f"It is off by a constant factor of {name}: look for a miscounted mean."
    return f"It is off by a constant factor of {factor:.6g}."


def _overwrites(subject: Subject) -> bool:
    forward, both = map(jaxprs.primitive_names, (subject.stripped, subject.rule_jaxpr))
    return "gather" in forward and "scatter" in both - forward
