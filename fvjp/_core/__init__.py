"""What an op's author needs."""

from fvjp._core.box import Box
from fvjp._core.dims import (
    Shape,
    broadcast_shapes,
    broadcasts_to,
    canonical_dim,
    canonical_dims,
    per_dim,
    reduced_dims,
    sum_to,
)
from fvjp._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    as_dtype,
    converted,
    default_int,
    is_floating,
    is_integer,
    is_scalar,
    promote,
    require_fit,
    require_floating,
    require_same_dtype,
    result_type,
    widened,
)
from fvjp._core.fusion import everywhere, fenced, on_its_own, private, shortcut, sums_in_one_pass
from fvjp._core.indices import check_indices, poison
from fvjp._core.registry import OPS, op
from fvjp._core.rule import Rule, folded, rule
from fvjp._core.staging import staged
from fvjp._core.tuned import Tuned

__all__ = [
    "DEFAULT_FLOAT",
    "OPS",
    "Box",
    "DType",
    "Rule",
    "Shape",
    "Tuned",
    "as_dtype",
    "broadcast_shapes",
    "broadcasts_to",
    "canonical_dim",
    "canonical_dims",
    "check_indices",
    "converted",
    "default_int",
    "everywhere",
    "fenced",
    "folded",
    "is_floating",
    "is_integer",
    "is_scalar",
    "on_its_own",
    "op",
    "per_dim",
    "poison",
    "private",
    "promote",
    "reduced_dims",
    "require_fit",
    "require_floating",
    "require_same_dtype",
    "result_type",
    "rule",
    "shortcut",
    "staged",
    "sum_to",
    "sums_in_one_pass",
    "widened",
]
