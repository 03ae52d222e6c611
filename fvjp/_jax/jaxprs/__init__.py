"""Readers and interpreters of jaxprs, for the checker."""

# ruff: noqa: F401

from fvjp._jax.jaxprs.constants import singled_out_integers, thresholds
from fvjp._jax.jaxprs.gradients import (
    batched,
    saved_bytes,
    with_gradient,
    with_tangents,
)
from fvjp._jax.jaxprs.grids import misfits
from fvjp._jax.jaxprs.interpreter import Interpreter, replay
from fvjp._jax.jaxprs.reading import (
    Cost,
    calls_in,
    coarsest_eps,
    cost_of,
    factorizes,
    indexed_sizes,
    is_one_rule,
    iterates,
    may_batch_by_hand,
    needs_distinct_indices,
    opaque_rules_in,
    primitive_names,
    reads_group_sizes,
    rules_in,
    runs_to_a_tolerance,
    stops_gradient,
    widens_an_input,
)
from fvjp._jax.jaxprs.rules import Rule, source_of
from fvjp._jax.jaxprs.stepping import Step, Stepper, origin_of
from fvjp._jax.jaxprs.stripping import (
    Bounded,
    KeepingNaN,
    OverflowAsNaN,
    Substitute,
    Undeclared,
    expand,
    expands,
    strip,
)
from fvjp._jax.jaxprs.tapping import Site, Tap
from fvjp._jax.jaxprs.widening import (
    NOISE_SITES,
    PRODUCTS,
    Accumulating,
    Nudged,
    Prolonged,
    Widen,
    cast,
    resolution,
    widest,
)
