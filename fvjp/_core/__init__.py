"""What an op's author needs."""

# ruff: noqa: F401

from fvjp._core.box import Box
from fvjp._core.dims import (
    Shape,
    broadcast_shapes,
    broadcasts_to,
    canonical_dim,
    canonical_dims,
    per_dim,
    reduced_dims,
)
from fvjp._core.dtypes import (
    DEFAULT_FLOAT,
    NA,
    DType,
    as_dtype,
    complex_dtype,
    converted,
    default_int,
    has_na,
    is_complex,
    is_floating,
    is_inexact,
    is_integer,
    is_scalar,
    promote,
    real_dtype,
    require_fit,
    require_floating,
    require_inexact,
    require_real,
    require_same_dtype,
    result_type,
    rounded,
    wide,
    widened,
)
from fvjp._core.faults import Fault, check_values, guarded
from fvjp._core.indices import check_indices, poison
from fvjp._core.kernel import kernel
from fvjp._core.limits import MOST_PIECES, MOST_STEPS, require_at_most, require_size
from fvjp._core.ordering import clipped, extremum, larger, smaller
from fvjp._core.parameters import require_between
from fvjp._core.registry import OPS, Variants, named_result, op
from fvjp._core.rule import Rule, merge_batch_dims, rule
from fvjp._core.staging import staged
from fvjp._core.summing import sum_to, summed
