"""The verdict on one point.

A difference is a fault only once every innocent cause is ruled out: rounding, a kink, a
singularity, a solver that has not converged, and autodiff itself being wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from fvjp.check.differences import Differences, magnitudes
from fvjp.check.isolate import CLAMPED, Isolator, is_clamped_on_purpose
from fvjp.check.jaxprs import Rule, is_one_rule
from fvjp.check.kinks import Neighbourhood
from fvjp.check.probes import Probe, draw_cotangent
from fvjp.check.rewrite import NOISE_SITES
from fvjp.check.subject import Layout, Point, Result, Subject, Vector

FAULTS = ("value", "gradient", "kink", "nan", "overflow", "precision")
FLOOR = 1e-6
"""An error below this share of the usual gradient cannot matter."""
JITTER, JITTER_DRAWS = 2.0**-40, 6

Program = Callable[..., Result]


@dataclass(frozen=True)
class Verdict:
    """`kind` is one of FAULTS, or "agrees", "convention", "skipped", or one of three remarks.

    "autodiff" is a NaN that JAX makes outside every rule, "cancels" a loss of digits far from
    unit scale, and "clamped" a gradient that fvjp clamps as PyTorch does. `got`, `want` and
    `wrong` are laid out as the results for "value", and otherwise as the inputs.
    """

    kind: str
    point: Point
    got: Vector = field(default_factory=lambda: np.zeros(0))
    want: Vector = field(default_factory=lambda: np.zeros(0))
    wrong: Vector = field(default_factory=lambda: np.zeros(0, bool))
    rules: Sequence[Rule] = ()
    rounded: bool = False
    """The two sides differ, but by no more than rounding or a kink accounts for."""

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS


class Judge:
    """Judges points of one subject, against autodiff or else against `oracle`.

    `usual` are ordinary points, the example first: they set the size of what is negligible.
    """

    def __init__(
        self,
        subject: Subject,
        usual: Sequence[Point],
        rtol: float,
        seed: int,
        oracle: Program | None = None,
    ) -> None:
        self.subject, self.rtol, self.seed, self.oracle = subject, rtol, seed, oracle
        self.rng = np.random.default_rng(seed)
        self.example = usual[0]
        self.by_differences = oracle is None and subject.plain_jaxpr is None
        self.independent = oracle is None and subject.surrogate is None
        self.composite = self.independent and subject.order == 1 and not is_one_rule(subject.own)
        self.ignored = np.zeros(subject.inputs.size, bool)
        """Entries whose fault is known already."""
        self.judges: dict[Subject, Judge] = {}

        results = [subject.rule(point) for point in usual]
        # A result that is infinite for the example, such as a masked logit, is meant to be.
        masked = np.isinf(results[0].value)
        self.masked = masked & ~masked.all()
        self.usual_value = self._usual(subject.outputs, [r.value for r in results])
        self.usual_gradient = self._usual(subject.inputs, [r.gradient for r in results])
        self.differences = Differences(subject, self.usual_value, rtol)

    @staticmethod
    def _usual(layout: Layout, vectors: Sequence[Vector]) -> Vector:
        sizes = np.array(
            [layout.each(np.mean, np.abs(np.where(np.isinf(v), 0, v))) for v in vectors]
        )
        finite = (np.sort(column[np.isfinite(column)]) for column in sizes.T)
        return layout.spread([c[(len(c) - 1) // 2] if len(c) else 0.0 for c in finite])

    def floor(self, point: Point) -> Vector:
        return FLOOR * np.abs(point.cotangent).max(initial=0) * self.usual_gradient

    def reference(self, point: Point) -> Result:
        """The true value and gradient, as far as they can be had without differences."""
        if self.oracle:
            return self.oracle(point)
        if self.by_differences:
            return Result(self.subject.value(point), np.full(len(point.x), np.nan))
        return self.subject.plain(point)

    def __call__(self, probe: Probe) -> Verdict:
        self.rng = np.random.default_rng(self.seed)  # The same point gets the same verdict.
        point = probe.point.pulling(np.where(self.masked, 0, probe.point.cotangent))
        own = self.subject.own_rule(point)
        if not self._finite(own.value):
            return Verdict("skipped", point)
        if self._clamped(point):
            return Verdict("clamped", point)
        rule, reference = self.subject.rule(point), self.reference(point)
        if not self._finite(reference.value):
            return Verdict("skipped", point)
        verdict = self._value(point, rule, reference) or self._formula(
            probe, point, rule, reference
        )
        if verdict.kind in ("agrees", "convention"):
            verdict = self._own_dtype(probe, point, own, rule) or verdict
        if verdict.is_fault and self._unsettled(verdict):
            return Verdict("skipped", point)
        return self._attribute(probe, verdict) if verdict.is_fault else verdict

    def _finite(self, value: Vector) -> bool:
        return bool((np.isfinite(value) | self.masked).all())

    # Rounding

    def sensitivity(self, program: Program, point: Point) -> Result:
        """How far each entry moves, per unit of relative error in the inputs and in each step."""
        worst = [np.zeros(len(point.cotangent)), np.zeros(len(point.x))]
        for _ in range(JITTER_DRAWS):
            x, cotangent, noise = (
                self.rng.uniform(-JITTER, JITTER, size)
                for size in (len(point.x), len(point.cotangent), NOISE_SITES)
            )
            # Both runs are on the same side of a kink, so its jump is not taken for rounding.
            once, twice = (
                program(
                    Point(
                        point.x * (1 + k * x), point.cotangent * (1 + k * cotangent), point.fixed
                    ),
                    1 + k * noise,
                )
                for k in (1, 2)
            )
            worst = [np.fmax(w, np.abs(a - b) / JITTER) for w, a, b in zip(worst, once, twice)]
        return Result(*worst)

    def _differs(self, point: Point, rule: Result, reference: Result, part: int) -> Vector:
        """Where the values (part 0) or the gradients (1) differ by more than rounding."""
        got, want = rule[part], reference[part]
        floor = self.floor(point) if part else FLOOR * self.usual_value
        excess = np.abs(got - want) - self.rtol * np.abs(want) - floor
        wrong = ~(excess <= 0) & np.isfinite(want) & ~(self.ignored if part else self.masked)
        # A trace's constants were rounded to its dtype, and errors grow from there.
        grain = max(4e-6, 2 * self.subject.fine_eps)
        for program in self._programs():
            if (wrong & np.isfinite(got)).any():
                excess -= grain * self.sensitivity(program, point)[part]
                wrong &= ~(excess <= 0) | ~np.isfinite(got)
        return wrong

    def _programs(self) -> list[Program]:
        has_plain = not (self.oracle or self.by_differences)
        return [self.subject.rule, *([self.subject.plain] if has_plain else [])]

    def _nearby(self, point: Point, radius: float) -> list[Point]:
        """Points on either side that are on no kink, and within the domain if any is."""
        step = radius * magnitudes(point.x) * draw_cotangent(len(point.x), self.rng)
        for steps in ((step, -step), (np.abs(step), -np.abs(step))):
            points = (point.at(point.x + s) for s in steps)
            if inside := [p for p in points if self._finite(self.subject.rule(p).value)]:
                return inside
        return []

    # The formula, in float64

    def _value(self, point: Point, rule: Result, reference: Result) -> Verdict | None:
        if self.subject.surrogate is not None:
            return None
        wrong = self._differs(point, rule, reference, 0)
        if wrong.any() and np.isfinite(rule.value[wrong]).all():
            # At a jump, rounding alone decides which side each formula lands on.
            again = (
                self._differs(p, self.subject.rule(p), self.reference(p), 0)
                for p in self._nearby(point, 1e-5)
            )
            wrong &= np.any([np.zeros_like(wrong), *again], axis=0)
        return Verdict("value", point, rule.value, reference.value, wrong) if wrong.any() else None

    def _measure(self, point: Point, rule: Result) -> Verdict:
        """The rule's gradient against finite differences."""
        finite = np.isfinite(rule.gradient)
        claim = np.where(finite, rule.gradient, 0)
        correction, wrong, decided = self.differences.measure(
            point, claim, self.floor(point), self.rng
        )
        if wrong.any():
            noise = 4e-6 * self.sensitivity(self.subject.rule, point).gradient
            wrong &= np.abs(correction) > noise
        wrong = (wrong | (~finite & np.isfinite(correction))) & ~self.ignored
        kind = "gradient" if wrong.any() else "agrees" if decided and finite.all() else "skipped"
        return Verdict(kind, point, rule.gradient, claim + correction, wrong)

    def _compare(self, point: Point, rule: Result, reference: Result) -> Verdict:
        """The rule's gradient against the best reference that this point has."""
        got, want = rule.gradient, reference.gradient
        if self.by_differences:
            return self._measure(point, rule)
        wrong = self._differs(point, rule, reference, 1)
        if wrong.any():
            return Verdict("gradient", point, got, want, wrong)
        if not (np.isfinite(want) | self.ignored).all():
            return Verdict("skipped", point, got, want, wrong)
        close = np.abs(got - want) <= self.rtol * np.abs(want) + self.floor(point)
        return Verdict("agrees", point, got, want, wrong, rounded=not (close | self.ignored).all())

    def _compare_at(self, point: Point) -> Verdict:
        rule = self.subject.rule(point)
        verdict = self._compare(point, rule, self.reference(point))
        if verdict.kind == "skipped" and self.independent and not self.by_differences:
            return self._measure(point, rule)
        return verdict

    def _formula(self, probe: Probe, point: Point, rule: Result, reference: Result) -> Verdict:
        here = self._compare(point, rule, reference)
        if probe.extreme and self.subject.eps < 1e-6 and here.kind != "agrees":
            return Verdict("skipped", point)  # Guards such as 1e-20 make no formula wrong.
        if self.oracle:
            return self._against_oracle(here)
        if here.kind == "agrees" and not (probe.special and self._stands_out(point, rule)):
            return here
        if not self.subject.rules and self.independent:
            if here.kind != "agrees" and self._nan_at_regular_point(point, rule):
                return Verdict("autodiff", point)
            return here if here.kind == "agrees" else Verdict("skipped", point)
        fault = self._persistent(here)
        return fault or self._on_kink(here, rule, reference)

    def _against_oracle(self, here: Verdict) -> Verdict:
        """A port should share the original's conventions, where the kink is not one of rounding."""
        if not here.is_fault:
            return here
        if fault := self._persistent(here):
            return fault
        noise = self.rng.uniform(-JITTER, JITTER, NOISE_SITES)
        wrong = here.wrong
        for sign in (1, -1):
            moved = self.subject.rule(here.point, 1 + sign * noise).gradient
            wrong = wrong & ~(np.abs(moved - here.got) > 1e-3 * np.abs(here.got - here.want))
        if (wrong != here.wrong).any():
            return replace(here, kind="convention")
        return replace(here, kind="kink" if np.isfinite(here.got).all() else "nan")

    def _stands_out(self, point: Point, rule: Result) -> bool:
        """Whether the gradient is smooth around the point, and different on it.

        Autodiff shares this fault when the forward special-cases the point with `where`.
        """
        around = Neighbourhood(self.subject, point, self.floor(point), self.rng)
        direction = around.direction()
        up, down = (around.sample(s * direction, point.cotangent).gradient for s in (1, -1))
        slack = 1e-2 * np.abs(up) + 1e3 * around.floor
        stands_out = (np.abs(rule.gradient - up) > 5 * slack) & ~self.ignored
        return bool((np.abs(up - down) <= slack).all() and stands_out.any())

    def _persistent(self, here: Verdict) -> Verdict | None:
        """The fault, if it is still there a little way off."""
        if here.kind == "agrees":
            return None
        radius = (3e-2 if self.differences.coarse else 1e-3) if self.by_differences else 1e-5
        for point in self._nearby(here.point, radius):
            near = self._compare_at(point)
            if not near.is_fault:
                continue
            known = np.isfinite(here.want)
            if (both := here.wrong & near.wrong).any():
                fault = replace(here, wrong=both)
            elif (near.wrong & ~known).any():
                fault = replace(near, wrong=near.wrong & ~known)
            else:
                continue
            if self._autodiff_is_wrong(near):
                # A forward such as bisection has a derivative that autodiff cannot see.
                self.by_differences = np.array_equal(here.point.x, self.example.x)
                fault = self._measure(point, self.subject.rule(point))
            if fault.is_fault and not np.isfinite(fault.got[fault.wrong]).any():
                return replace(fault, kind="nan")
            return fault
        return None

    def _autodiff_is_wrong(self, verdict: Verdict) -> bool:
        if self.by_differences or not self.independent or not np.isfinite(verdict.got).all():
            return False
        error = np.where(verdict.wrong, np.abs(verdict.got - verdict.want), 0)
        worst, floor = int(np.argmax(error)), self.floor(verdict.point)
        return bool(
            self.differences.entry(verdict.point, verdict.got, worst, floor) == 0
            and self.differences.entry(verdict.point, np.nan_to_num(verdict.want), worst, floor)
            != 0
        )

    def _nan_at_regular_point(self, point: Point, rule: Result) -> bool:
        """Whether the gradient is not finite although those around it stay bounded."""
        if (np.isfinite(rule.gradient) | self.ignored).all():
            return False
        around = Neighbourhood(self.subject, point, self.floor(point), self.rng)
        return around.drift(point.cotangent, rule.value) is not None

    def _on_kink(self, here: Verdict, rule: Result, reference: Result) -> Verdict:
        """The rule is right nearby, so whatever is wrong is wrong on this very point."""
        point, got = here.point, rule.gradient
        around = Neighbourhood(self.subject, point, self.floor(point), self.rng)
        side = point.at(point.x + around.radius * around.scale * around.direction())
        beside = self.subject.rule(side).gradient
        if not np.isfinite(got).all():
            if not self._nan_at_regular_point(point, rule):
                return Verdict("skipped", point)
            want = np.where(np.isfinite(reference.gradient), reference.gradient, beside)
            return Verdict("nan", point, got, want, ~np.isfinite(got) & ~self.ignored)

        has_plain = bool(np.isfinite(reference.gradient).all())
        differs = here.wrong if has_plain else here.wrong | ~np.isfinite(reference.gradient)
        valid = Verdict("convention", point, got, here.want, differs)
        if self.by_differences and not here.is_fault:
            valid = here
        elif not differs.any():
            valid = replace(here, rounded=True)
        # A gradient that is built of subgradients has no derivative of its own to be held to.
        if self.subject.order > 1 or around.is_mixture(
            got, reference.gradient if has_plain else None
        ):
            return valid
        if self.composite:
            # The chain rule can take valid subgradients out of the hull, so ask each rule.
            guilty = self._guilty(Probe("", point, special=True), ("kink",))
            if guilty and differs.any():
                return replace(valid, kind="kink", wrong=differs, rules=guilty)
            if guilty:
                wrong = ~np.isclose(got, beside, rtol=1e-2, atol=0)
                return Verdict("kink", point, got, beside, wrong, guilty)
            return valid

        def baseline(cotangent: Vector) -> Vector:
            if has_plain and here.wrong.any():
                return self.reference(point.pulling(cotangent)).gradient
            return self.subject.rule(side.pulling(cotangent)).gradient

        def plain(cotangent: Vector) -> Vector | None:
            return self.reference(point.pulling(cotangent)).gradient if has_plain else None

        gap = np.nan_to_num(np.abs(got - baseline(point.cotangent))) * ~self.ignored
        if outside := around.outside(gap, baseline, plain):
            cotangent, nearest = outside
            got = self.subject.rule(point.pulling(cotangent)).gradient
            wrong = np.abs(got - nearest) > 0.1 * np.abs(got - nearest).max()
            return Verdict("kink", point.pulling(cotangent), got, nearest, wrong & ~self.ignored)
        return valid

    # The user's own dtype

    def _lost(self, point: Point, own: Result, rule: Result) -> Vector:
        """Where the gradient in the user's dtype is far from the same formula's in float64."""
        layout = self.subject.inputs
        wrong = ~np.isfinite(own.gradient) & ~self.ignored
        if wrong.any():
            return wrong
        # Rounding moves a few entries across kinks, so each array is judged as a whole.
        error = np.abs(own.gradient - rule.gradient) * ~self.ignored
        allowed = max(1e-2, 16 * self.subject.eps) * (
            np.abs(rule.gradient) + self.floor(point) / FLOOR
        )
        lost = layout.each(np.sum, error) > layout.each(np.sum, allowed)
        return layout.spread(lost) & (error > allowed)

    def _own_dtype(self, probe: Probe, point: Point, own: Result, rule: Result) -> Verdict | None:
        subject = self.subject
        wrong = self._lost(point, own, rule)
        if not wrong.any() or not self._in_range(own, rule):
            return None
        overflows = not np.isfinite(own.gradient[wrong]).all()
        # No rule can beat the conditioning of the function itself.
        noise = 32 * subject.eps * self.sensitivity(self._programs()[-1], point).gradient
        scale = np.abs(rule.gradient) + self.floor(point) / FLOOR
        wrong &= noise < (10 * scale if overflows else np.abs(own.gradient - rule.gradient))
        if not wrong.any():
            return None
        if probe.extreme and not self._finite(subject.poisoned(point)):
            return None
        if probe.extreme or not overflows:
            # Here a rule is only asked to do as well as autodiff does.
            if subject.plain_jaxpr is None or subject.surrogate is not None:
                return None
            error = np.nan_to_num(np.abs(own.gradient - rule.gradient), nan=np.inf)
            plain_error = np.abs(subject.own_plain(point).gradient - rule.gradient)
            wrong &= plain_error < 0.1 * np.minimum(error, scale)
        if not overflows:
            for _ in range(2):
                moved = point.x * (1 + self.rng.uniform(-4, 4, len(point.x)) * subject.eps)
                near = point.at(subject.inputs.rounded(moved))
                wrong &= self._lost(near, subject.own_rule(near), subject.rule(near))
        kind = "overflow" if overflows else "precision"
        if wrong.any() and probe.remote and not overflows:
            noise = 32 * subject.eps * self.sensitivity(subject.rule, point).gradient
            kind = "cancels" if (noise > 1e-2 * scale)[wrong].any() else kind
        return Verdict(kind, point, own.gradient, rule.gradient, wrong) if wrong.any() else None

    def _in_range(self, own: Result, rule: Result) -> bool:
        """Whether the user's dtype holds the true gradient, and the function survives in it."""
        dtypes = self.subject.inputs.dtypes + self.subject.outputs.dtypes
        limit = min(float(jnp.finfo(dtype).max) for dtype in dtypes) ** 0.75
        value, error = rule.value[~self.masked], np.abs(own.value - rule.value)[~self.masked]
        negligible = 16 * self.subject.eps * min(self.usual_value.max(), np.abs(value).max())
        return bool(
            (np.abs(rule.gradient) < limit).all()
            and (np.abs(value) < limit).all()
            and (error <= 0.1 * np.abs(value) + negligible).all()
        )

    # Solvers

    def _change_when_prolonged(self, point: Point) -> float:
        assert self.subject.prolonged is not None
        pairs = zip(self.subject.rule(point), self.subject.prolonged(point))
        changes = [np.abs(a - b) / (np.abs(b) + 1e-3 * np.abs(b).mean() + 1e-300) for a, b in pairs]
        return max(float(np.nan_to_num(c, nan=np.inf).max(initial=0)) for c in changes)

    @cached_property
    def _is_solver(self) -> bool:
        return bool(self.subject.prolonged) and self._change_when_prolonged(self.example) < 1e-2

    def _unsettled(self, verdict: Verdict) -> bool:
        """Whether a loop that converges on the example has not converged here."""
        if not self._is_solver:
            return False
        change = self._change_when_prolonged(verdict.point)
        if not np.array_equal(verdict.point.x, self.example.x):
            return change > 1e-6
        error = np.abs(verdict.got - verdict.want) / np.abs(verdict.want)
        return bool(np.median(error[verdict.wrong]) < 10 * change)

    # Which rule

    @cached_property
    def _isolator(self) -> Isolator:
        return Isolator(self.subject)

    def _clamped(self, point: Point) -> bool:
        if self.oracle or not any(rule.name == CLAMPED for rule in self.subject.rules):
            return False
        return any(map(is_clamped_on_purpose, self._isolator.calls(point)))

    def _guilty(self, probe: Probe, kinds: Sequence[str]) -> list[Rule]:
        """The rules that have one of these faults on their own, given the inputs they get here."""
        guilty: list[Rule] = []
        size = np.abs(probe.point.cotangent).max()
        for rule, subject, x, fixed, _ in self._isolator.calls(probe.point):
            if rule in guilty:
                continue
            point = Point(x, draw_cotangent(subject.outputs.size, self.rng), fixed)
            if subject not in self.judges:
                usual = [point, point.at(np.tanh(x) + 0.1 * np.abs(self.rng.normal(size=len(x))))]
                self.judges[subject] = Judge(subject, [*usual, usual[1]], self.rtol, self.seed)
            pulled = point.pulling(subject.outputs.rounded(size * point.cotangent))
            if self.judges[subject](replace(probe, point=pulled)).kind in kinds:
                guilty.append(rule)
        return guilty

    def _attribute(self, probe: Probe, verdict: Verdict) -> Verdict:
        rules = [rule for rule in self.subject.rules if rule.name not in self.subject.trusted]
        if verdict.rules:
            return verdict
        # Only a rule can make the value or autodiff's finite gradient change.
        certain = verdict.kind == "value" or (
            verdict.kind == "gradient" and not self.by_differences
        )
        if not self.composite or (certain and len(rules) == 1):
            return replace(verdict, rules=rules if len(rules) == 1 else ())
        guilty = self._guilty(replace(probe, point=verdict.point), FAULTS) if rules else []
        if guilty or certain:
            return replace(verdict, rules=guilty)
        return Verdict(
            "autodiff" if verdict.kind in ("nan", "overflow") else "skipped", verdict.point
        )
