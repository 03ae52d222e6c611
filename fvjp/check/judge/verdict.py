"""What is decided about one point."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from fvjp._jax.jaxprs import Rule
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.points import Point, Vector


class Outcome(StrEnum):
    """A verdict that is no fault."""

    AGREES = auto()
    CONVENTION = auto()
    """The two sides differ on a kink, where the rule's choice is valid."""
    SKIPPED = auto()
    """There is no finite truth to judge by."""
    AUTODIFF = auto()
    """JAX makes a NaN outside every rule."""
    CANCELS = auto()
    """The backward loses digits far from unit scale."""
    DECLARED = auto()
    """A rule says that it departs from the derivative here."""


@dataclass(frozen=True)
class Verdict:
    """`got`, `want` and `wrong` are laid out as the results for a value, else as the inputs."""

    kind: Kind | Outcome
    point: Point
    got: Vector = field(default_factory=lambda: np.zeros(0))
    want: Vector = field(default_factory=lambda: np.zeros(0))
    wrong: Vector = field(default_factory=lambda: np.zeros(0, bool))
    rules: Sequence[Rule] = ()
    rounded: bool = False
    """The two sides differ, but by no more than rounding or a kink accounts for."""
    in_body: bool = False
    """The formulas are right, and the code that runs in their place is not."""

    @property
    def is_fault(self) -> bool:
        return isinstance(self.kind, Kind)

    @property
    def passes(self) -> bool:
        return self.kind in (Outcome.AGREES, Outcome.CONVENTION)
