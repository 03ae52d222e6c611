"""All that leans on JAX's internals or on its version."""

from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from fvjp._jax.closures import closure_converted
from fvjp._jax.convolution import convolve
from fvjp._jax.jaxprs.chains import run_chained
from fvjp._jax.jaxprs.passes import with_late_reads
from fvjp._jax.jaxprs.recipes import run_recalling
from fvjp._jax.layouts import ChannelsLast, channels_first, channels_last
from fvjp._jax.marks import Marks, Place
from fvjp._jax.meshes import vary_together, with_automatic_sharding
from fvjp._jax.primitive import BatchDims, Call, Flat, Sparse, Target, Traced, jvp_of
from fvjp._jax.raising import raise_if, run_without_raising
from fvjp._jax.tracing import (
    default_matmul_precision,
    eagerly,
    everywhere,
    fill,
    full_precision_unless,
    is_concrete_type,
    is_differentiable,
    is_float,
    is_key,
    is_on_host,
    is_symbolic,
    is_traced,
    max_dim,
    min_dim,
    pick,
    prune,
    trimmed,
    unknown_tracer,
    zeros_of,
)

__all__ = [
    "BatchDims",
    "Call",
    "ChannelsLast",
    "ClosedJaxpr",
    "Flat",
    "Marks",
    "Place",
    "ShapedArray",
    "Sparse",
    "Target",
    "Traced",
    "channels_first",
    "channels_last",
    "closure_converted",
    "convolve",
    "default_matmul_precision",
    "eagerly",
    "everywhere",
    "fill",
    "full_precision_unless",
    "is_concrete_type",
    "is_differentiable",
    "is_float",
    "is_key",
    "is_on_host",
    "is_symbolic",
    "is_traced",
    "jaxpr_as_fun",
    "jvp_of",
    "max_dim",
    "min_dim",
    "pick",
    "prune",
    "raise_if",
    "run_chained",
    "run_recalling",
    "run_without_raising",
    "trimmed",
    "unknown_tracer",
    "vary_together",
    "with_automatic_sharding",
    "with_late_reads",
    "zeros_of",
]
