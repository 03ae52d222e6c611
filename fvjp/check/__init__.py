"""A checker for hand-written gradients: fvjp's, or any `jax.custom_vjp` or `custom_jvp`.

Each folder is a stage, and imports only those before it: `trace`, `search`, `judge`, `report`,
`port` and `survey`.
"""

from fvjp.check.api import assert_gradients, compare
from fvjp.check.report.records import Difference, Finding, Status
from fvjp.check.report.report import Report
from fvjp.check.trace.arguments import NoGradient
from fvjp.check.trace.kinds import Kind

__all__ = [
    "Difference",
    "Finding",
    "Kind",
    "NoGradient",
    "Report",
    "Status",
    "assert_gradients",
    "compare",
]
