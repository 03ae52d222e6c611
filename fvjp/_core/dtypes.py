"""PyTorch's type promotion, within JAX's widths."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core.errors import IntegerOverflow

DType: TypeAlias = np.dtype[Any] | type[Any] | str

DEFAULT_FLOAT = np.dtype(np.float32)
"""As in PyTorch, also where `jax_enable_x64` is on."""

_ARRAYS = (Array, np.ndarray, np.generic)


def default_int() -> np.dtype[Any]:
    """PyTorch's int64, or int32 where `jax_enable_x64` is off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.int64))


def as_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype that a user's `dtype=` argument stands for."""
    try:
        found = DEFAULT_FLOAT if dtype is float else jnp.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype must be one such as fvjp.float32, not {dtype!r}") from None
    return np.dtype(jax.dtypes.canonicalize_dtype(found))


def is_floating(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def is_complex(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.complexfloating)


def is_inexact(dtype: DType) -> bool:
    """Whether `dtype` is floating point or complex, and so has gradients and NaN."""
    return jnp.issubdtype(dtype, jnp.inexact)


def real_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype of a complex number's parts, and any other dtype itself."""
    return np.finfo(np.dtype(dtype)).dtype if is_complex(dtype) else np.dtype(dtype)


def complex_dtype(dtype: DType) -> np.dtype[Any]:
    """complex128 for it and for float64, and complex64 for any other dtype."""
    return np.dtype(np.complex128 if real_dtype(dtype) == np.float64 else np.complex64)


def is_integer(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.integer)


def widened(dtype: DType) -> np.dtype[Any]:
    """The dtype to compute in: float32 for float16 and bfloat16."""
    found = np.dtype(dtype)
    return DEFAULT_FLOAT if is_floating(found) and found.itemsize < 4 else found


def wide(x: Array) -> Array:
    """`x` in the dtype to compute in."""
    return x.astype(widened(x.dtype)) if is_floating(x.dtype) else x


@contextmanager
def free_promotion() -> Iterator[None]:
    """Lift JAX's strict flags: they are for the user's code, and an op follows PyTorch."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def is_scalar(x: Array | float) -> bool:
    """Whether `x` is a Python number, or was one before it was traced."""
    return type(x) in (bool, int, float, complex) or (np.ndim(x) == 0 and jax.typeof(x).weak_type)


def result_type(*operands: Array | float, floating: bool = False) -> np.dtype[Any]:
    """As `torch.result_type`. With `floating`, integers give the default float.

    Tensors outrank 0-d tensors, which outrank Python scalars. A lower rank counts only where it
    is of a higher kind (bool, integer, float). A complex operand of any rank makes the result
    complex, in the precision that it would have had as a float.
    """
    dtypes = [np.dtype(jax.dtypes.result_type(x)) for x in operands]
    ranks = [0 if is_scalar(x) else 1 if np.ndim(x) == 0 else 2 for x in operands]
    found = _real_result_type([*map(real_dtype, dtypes)], ranks, floating)
    return complex_dtype(found) if any(map(is_complex, dtypes)) else found


def _real_result_type(
    dtypes: list[np.dtype[Any]], ranks: list[int], floating: bool
) -> np.dtype[Any]:
    kinds = [2 if is_floating(dtype) else 1 if is_integer(dtype) else 0 for dtype in dtypes]
    kind, rank = max(zip(kinds, ranks))
    if (floating and kind < 2) or (kind == 2 and rank == 0 and any(ranks)):
        return DEFAULT_FLOAT
    deciding = [d for d, place in zip(dtypes, zip(kinds, ranks)) if place == (kind, rank)]
    with free_promotion():
        return as_dtype(reduce(jnp.promote_types, deciding))


NA = np.int32(-(2**31))
"""What an int32 holds after an overflow or a bad index under `jit`, as R's integers do."""


def has_na(dtype: DType) -> bool:
    """Whether `dtype` is the int32 that stands in for PyTorch's int64."""
    return dtype == np.int32 and default_int() == np.int32


def converted(x: Array, dtype: DType) -> Array:
    """`x` in `dtype`. NA becomes NaN, and NaN or a number out of range becomes NA.

    As in PyTorch, a complex number that becomes real loses its imaginary part, with a warning.
    """
    source, target = x.dtype, np.dtype(dtype)
    if is_complex(source) and not is_complex(target):
        if target == np.bool_:
            return x != 0
        return converted(jax.lax.convert_element_type(x, real_dtype(source)), target)
    if is_complex(target) and not is_inexact(source):
        return converted(x, real_dtype(target)).astype(target)
    if source == np.bool_ and is_floating(target):
        # XLA makes a selection of a product with a converted bool, and `nan·False` would be 0.
        x = jax.lax.convert_element_type(x, np.uint8)
    y = jax.lax.convert_element_type(x, target)
    if has_na(source) and is_floating(target):
        return jnp.where(x == NA, np.array(np.nan, target), y)
    if is_floating(source) and target in (np.int32, np.int64):
        limits = jnp.iinfo(target)
        return jnp.where(abs(wide(x)) < -float(limits.min), y, target.type(limits.min))
    return jnp.where(y < 0, NA, y) if source == np.uint32 and has_na(target) else y


def promote(*operands: Array | float, floating: bool = False) -> list[Array]:
    """The operands in their `result_type`.

    Beside half precision a number or a 0-d tensor is in float32, so that a rule gets it unrounded.
    """
    dtype = result_type(*operands, floating=floating)
    has_dims = any(np.ndim(x) for x in operands)

    def convert(x: Array | float) -> Array:
        if not isinstance(x, Array):
            if type(x) is int and not is_inexact(dtype):
                require_fit(np.array(x), "a number")
            x = jnp.asarray(x * 1.0 if is_inexact(dtype) and type(x) in (bool, int) else x)
        if widened(dtype) != dtype and is_scalar(x):
            return x if is_floating(x.dtype) else x * 1.0
        return converted(x, widened(dtype) if has_dims and not x.ndim else dtype)

    return [convert(x) for x in operands]


def require_floating(**operands: Array | None) -> None:
    """Refuse operands, given by their names, that are not floating point."""
    for name, x in operands.items():
        if x is not None and not is_floating(x.dtype):
            raise TypeError(f"{name} must be floating point, not {x.dtype}")


def require_inexact(**operands: Array | None) -> None:
    """Refuse operands, given by their names, that are neither floating point nor complex."""
    for name, x in operands.items():
        if x is not None and not is_inexact(x.dtype):
            raise TypeError(f"{name} must be floating point or complex, not {x.dtype}")


def require_real(**operands: Any) -> None:
    """Refuse operands, given by their names, that are or hold a complex number."""
    for name, value in operands.items():
        for x in jax.tree.leaves(value):
            if type(x) is complex or (isinstance(x, _ARRAYS) and is_complex(x.dtype)):
                raise TypeError(f"{name} must be real, not complex")


def require_same_dtype(**operands: Array | None) -> None:
    """Refuse operands of different dtypes, as PyTorch's products and layers do."""
    dtypes = {name: x.dtype for name, x in operands.items() if x is not None}
    if len(set(dtypes.values())) > 1:
        found = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise TypeError(f"the operands must have one dtype, but {found}")


def require_fit(values: np.ndarray[Any, Any] | np.generic, name: str) -> None:
    """Refuse 64-bit integers that JAX would wrap around where `jax_enable_x64` is off."""
    narrow = jax.dtypes.canonicalize_dtype(values.dtype)
    if narrow != values.dtype and is_integer(narrow) and values.size:
        limits = np.iinfo(narrow)
        for value in (int(values.min()), int(values.max())):
            if not limits.min <= value <= limits.max:
                raise IntegerOverflow(
                    f"{name} holds {value}, which does not fit {narrow}; "
                    "turn on jax_enable_x64 for 64-bit integers"
                )


def rounded(x: Array) -> Array:
    """`x`, as a factor that is complete before the next product.

    A compiler may regroup `(c·s)·(c·s)` as `c²·s²` where `c` is a constant, and then `s` no
    longer keeps the square in range.
    """
    if is_complex(x.dtype):
        return jax.lax.complex(rounded(x.real), rounded(x.imag))
    info = jnp.finfo(x.dtype)
    return jax.lax.reduce_precision(x, info.nexp, info.nmant)
