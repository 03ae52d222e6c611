"""What differs between the versions of JAX that fvjp supports."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jax

MISCOUNTS_SPLIT_CONVOLUTIONS = jax.__version_info__ < (0, 12)
"""On a mesh of several axes, XLA sums the terms of a convolution over split images too often."""

QUICK_COMPILATION: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}),
}
"""Compiler options for a small CPU program that is run too seldom to repay good machine code."""


@cache
def has_known_ffi() -> bool:
    """Whether XLA's foreign function interface has a version whose structs fvjp can read."""
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    text = header.read_text("utf-8") if header.is_file() else ""
    version = tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJOR|INOR) (\d+)", text)))
    return (0, 3) <= version <= (0, 6)


def draws_by_position(key: jax.Array) -> bool:
    """Whether an entry's random bits are Threefry's hash of its flat position, as by default."""
    is_partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return is_partitionable and str(jax.random.key_impl(key)) == "threefry2x32"
