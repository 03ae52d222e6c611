"""A checker for hand-written gradients: fvjp's, or any `jax.custom_vjp` or `custom_jvp`.

`case` traces a function, `rewrite` makes its variants and `subject` compiles them. `probes`
makes the inputs, `judge` decides each, and `survey` gathers the verdicts into a `report`.
"""

from fvjp.check.api import assert_gradients, compare
from fvjp.check.arguments import NoGradient
from fvjp.check.report import Finding, Report

__all__ = ["Finding", "NoGradient", "Report", "assert_gradients", "compare"]
