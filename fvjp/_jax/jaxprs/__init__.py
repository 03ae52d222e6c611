"""Readers and interpreters of jaxprs, for the checker."""

# ruff: noqa: F401

from fvjp._jax.jaxprs.constants import singled_out_integers, thresholds
from fvjp._jax.jaxprs.gradients import saved_bytes, with_gradient
from fvjp._jax.jaxprs.reading import (
    Rule,
    calls_back,
    coarsest_eps,
    has_inexact_rule,
    is_one_rule,
    iterates,
    needs_distinct_indices,
    primitive_names,
    rules_in,
)
from fvjp._jax.jaxprs.stripping import Bounded, OverflowAsNaN, strip
from fvjp._jax.jaxprs.tapping import Site, Tap
from fvjp._jax.jaxprs.widening import (
    NOISE_SITES,
    PRODUCTS,
    Nudged,
    Prolonged,
    Widen,
    cast,
    resolution,
    widest,
)
