"""The back ends' bodies in a traced function, which every replay in float64 leaves out."""

from typing import NamedTuple

from fvjp._core.kernel import KernelCall
from fvjp._jax import Call, ClosedJaxpr, Flat, Target
from fvjp._jax.jaxprs import Rule, Substitute, calls_in, source_of
from fvjp.check.trace.programs import default_device


class Bodies(NamedTuple):
    """Those of the default device, each named by its kernel."""

    registered: set[Rule]
    possible: set[Rule]
    """Those that can take these arguments, if they are forced to."""
    running: set[Rule]
    """Those that run at this size."""


def bodies_in(jaxpr: ClosedJaxpr) -> Bodies:
    platform, found = default_device().platform, Bodies(set(), set(), set())
    for call in calls_in(jaxpr):
        if isinstance(call, KernelCall) and (body := call.registered(platform)):
            named = Rule(call.name, source_of(body.function))
            found.registered.add(named)
            for each, group in ((call.forced(platform), found.possible), (call, found.running)):
                if each.body_for(Target(platform, 1, set())) != each.plain:
                    group.add(named)
    return found


def with_bodies(bodies: set[Rule]) -> Substitute:
    """A replay with these bodies at any size, and the formulas of all other kernels."""
    platform, names = default_device().platform, {body.name for body in bodies}

    def body_of(call: Call) -> Flat | None:
        return (
            call.forced(platform) if isinstance(call, KernelCall) and call.name in names else None
        )

    return Substitute(body_of)
