"""The processor that the loops are compiled for. Numba's own settings can name another."""

import platform
import sys

import llvmlite.binding as llvm
from numba.core import config

NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()  # type: ignore[attr-defined]
FEATURES: str = config.CPU_FEATURES  # type: ignore[attr-defined]
if FEATURES is None:
    FEATURES = llvm.get_host_cpu_features().flatten()

CHECKS_BOUNDS = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]


def _has(*features: str) -> bool:
    return {f"+{feature}" for feature in features} <= set(FEATURES.split(","))


IS_SUPPORTED = (
    sys.platform in ("linux", "darwin")
    and (_has("avx2", "fma", "f16c") or platform.machine() in ("aarch64", "arm64"))
    and not config.DISABLE_JIT  # type: ignore[attr-defined]
)

CACHE_LINE = 64

LANES = 16
"""The entries of a vector. LLVM makes one register of that with AVX-512, two with AVX2 and four
with NEON, so a loop is the same for all."""

TILE_ROWS = 6
TILE_VECTORS = 4 if _has("avx512f") else 1
"""The sums of a tile, with its operands, fill the registers."""

MULTIPLIES_PAIRS = _has("avx512bf16")
"""Whether one instruction multiplies two pairs of bfloat16 and adds both to a float32."""
