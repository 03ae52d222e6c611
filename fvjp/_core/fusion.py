"""Steers XLA's fusion on the CPU."""

import zlib
from typing import Any

import jax
import numpy as np

from fvjp._core.tuned import Tuned


def _same(arrays: tuple[Any, ...], *, tag: int) -> tuple[Any, ...]:
    return arrays


def _apart(arrays: tuple[Any, ...], *, tag: int) -> tuple[Any, ...]:
    # XLA merges equal barriers too, so each carries its tag.
    return jax.lax.optimization_barrier((arrays, np.uint32(tag)))[0]


_private = Tuned(_same, _apart, shards=True)


def private(use: str, *arrays: Any) -> tuple[Any, ...]:
    """The arrays, as values that XLA's CPU backend cannot match with those of another `use`.

    It computes equal expressions once and then has to store the result, even that of a broadcast,
    and even from the forward pass until the backward. One that has a single reader is instead
    fused into that reader and never reaches memory. This copies nothing.
    """
    return _private(arrays, tag=zlib.crc32(use.encode()))
