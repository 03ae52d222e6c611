"""What is decided about one point."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fvjp.check.jaxprs import Rule
from fvjp.check.subject import Point, Vector

FAULTS = ("value", "gradient", "kink", "nan", "overflow", "precision")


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
