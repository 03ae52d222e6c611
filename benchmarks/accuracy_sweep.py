"""Finds the worst float32 error of an elementwise op, and has mpmath judge it.

mpmath is too slow for millions of points. So float64 screens them, and mpmath judges the worst
suspects and a random share of the rest, which does not depend on the screen being right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from benchmarks.accuracy_cases import Case, Function

Floats = NDArray[Any]

LIMIT = 8
"""The units that an error may reach."""
_EPS = 2.0**-23
_TINY, _MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_BITS, _STEP = 1100, 2.0**-300
"""A relative step that no float32 period is as small as, and bits for its second difference."""
_SMALLEST_VALUE = _TINY / _EPS
"""Below this a value can miss a term that XLA flushed to zero. Gradients get no such allowance."""


def _numbers(rng: np.random.Generator, count: int) -> Floats:
    """Numbers of every magnitude, with more of them where functions bend, saturate or overflow."""

    def magnitudes(low: float, high: float) -> Floats:
        return 2 ** rng.uniform(low, high, count)

    signs = rng.choice([-1, 1], (2, count))
    kinds = [
        magnitudes(-126, 128),
        magnitudes(-126, 128),
        magnitudes(-12, 12),
        magnitudes(-126, -120),
        magnitudes(122, 128),
        magnitudes(61, 66) ** signs[1],
        rng.uniform(0, 4, count),
        rng.uniform(0, 16, count),
        rng.uniform(0, 132, count),
        rng.choice([0.5, 1, 1, 2, 3], count) + signs[1] * magnitudes(-24, -1),
        rng.integers(1, 40, count),
    ]
    return signs[0] * np.choose(rng.integers(len(kinds), size=count), kinds)


def points(arity: int, count: int, seed: int) -> Floats:
    """Normal float32 numbers, with a row for each argument."""
    rng = np.random.default_rng(seed)
    rows = [_numbers(rng, count) for _ in range(arity)]
    if arity == 2:
        # Independent numbers are rarely close, and one to the power of the other rarely in range.
        a, b = rows
        with np.errstate(all="ignore"):
            related = [a * rng.normal(size=count), rng.uniform(-110, 110, count) / np.log(abs(a))]
        rows[1] = np.choose(rng.integers(4, size=count), [b, b, *related])
    return (np.sign(rows) * np.clip(np.abs(rows), _TINY, _MAX)).astype(np.float32)


def jax_results(function: Function, xs: Floats) -> Floats:
    """The value and then each argument's gradient, under `jit`.

    XLA rewrites a formula differently once it knows that the cotangent is 1, so the result has
    both: a leading dim for a traced cotangent and a constant one.
    """
    traced = jax.jit(lambda g, *xs: ((found := jax.vjp(function, *xs))[0], *found[1](g)))
    constant = jax.jit(lambda *xs: traced(jnp.ones_like(xs[0]), *xs))
    return np.array([traced(np.ones_like(xs[0]), *xs), constant(*xs)], np.float64)


def _units(found: Floats, true: Floats, sensitivity: Floats) -> Floats:
    """The worst error over the leading dim of `found`, or NaN where nothing is promised."""
    with np.errstate(all="ignore"):
        errors = abs(found - true) / (_EPS * (abs(true) + sensitivity))
    errors = np.where(np.isfinite(found), errors, np.inf).max(0)
    # Within a few roundings of the range's ends, a faithful result may lie beyond them.
    margin = 1 + 4 * LIMIT * _EPS
    promised = (abs(true) >= _TINY * margin) & (abs(true) <= _MAX / margin)
    promised[0] &= abs(true[0]) >= _SMALLEST_VALUE
    return np.where(promised & np.isfinite(sensitivity), errors, np.nan)


def _screen(case: Case, xs: Floats) -> tuple[Floats, Floats]:
    """Float64's estimate of the value and the gradients, and of their sensitivities."""

    @jax.jit
    def results(*xs: jax.Array) -> jax.Array:
        y, pullback = jax.vjp(case.ours, *xs)
        return jnp.stack([y, *pullback(jnp.ones_like(y))])

    step, xs = 2.0**-32, xs.astype(np.float64)
    with jax.enable_x64(), np.errstate(all="ignore"):
        true = np.asarray(results(*xs))
        sensitivity = [abs(xs * true[1:]).sum(0)]
        for place, is_moved in enumerate(np.eye(case.arity)[:, :, None], 1):
            moved = np.asarray(results(*xs * (1 + step * is_moved)))
            sensitivity.append(abs(moved[place] - true[place]) / step)
        return np.where(np.isnan(true[0]), np.nan, true), np.array(sensitivity)


@cache
def _exact(definition: Function, point: tuple[float, ...]) -> Floats:
    """`_screen` for one point, by mpmath. NaN outside the domain, and for a slope at a kink."""

    def at(place: int, steps: int) -> Any:
        xs = [mp.mpf(x) for x in point]
        xs[place] *= 1 + steps * mp.mpf(_STEP)
        try:
            y = definition(*xs)
        except (ValueError, ZeroDivisionError, OverflowError):
            return mp.nan
        return y if isinstance(y, mp.mpf) else mp.nan

    with mp.workprec(_BITS):
        y = at(0, 0)
        rows = [[y, 0]]
        for place, x in enumerate(point):
            left, right = (y - at(place, -1)) / _STEP / x, (at(place, 1) - y) / _STEP / x
            is_smooth = abs(right - left) < 2.0**-30 * abs(right)
            rows.append([(left + right) / 2 if is_smooth else mp.nan, abs(right - left) / _STEP])
            rows[0][1] += abs(x * right) if is_smooth else 0
        return np.array(rows, np.float64).T


@dataclass(frozen=True)
class Errors:
    """One library's errors on the judged points."""

    points: Floats
    units: Floats
    """A row for the value and one for each argument's gradient."""

    @property
    def worst(self) -> Floats:
        return np.nanmax(self.units, 1)


def judge(
    case: Case, xs: Floats, libraries: Sequence[Floats], suspects: int, random: int
) -> list[Errors]:
    """The errors of each library's results, which are shaped like `jax_results`, at `xs`."""
    screen = _screen(case, xs)
    screened = np.concatenate([_units(found, *screen) for found in libraries])
    worst = np.argpartition(-np.nan_to_num(screened, nan=-1), suspects)[:, :suspects]
    chosen = np.union1d(worst, np.arange(random))
    exact = np.stack([_exact(case.exact, tuple(point)) for point in xs.T[chosen].tolist()], -1)
    return [Errors(xs[:, chosen], _units(found[..., chosen], *exact)) for found in libraries]
