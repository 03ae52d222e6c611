"""What a loop's author needs. Pointers, LLVM, XLA's call frame and the cache stay in here."""

# ruff: noqa: F401

from typing import Any, TypeAlias

from fvjp._backends.native.runtime.buffers import as_doubles, as_words, per_word, prefetch, viewed
from fvjp._backends.native.runtime.launch import (
    THREADS,
    Overwritten,
    Result,
    Scratch,
    Task,
    blocks,
    like,
    native,
    share,
    tasks_for,
)
from fvjp._backends.native.runtime.machine import LANES, MULTIPLIES_PAIRS, TILE_ROWS, TILE_VECTORS
from fvjp._backends.native.runtime.primitives import compiled
from fvjp._backends.native.runtime.quads import QUAD, add_quads, load_quads, store_quads
from fvjp._backends.native.runtime.tiles import (
    add_outer,
    plus_stored,
    store_tile,
    zero_row,
    zero_tile,
)
from fvjp._backends.native.runtime.vectors import (
    doubles,
    exchanged,
    floats,
    highest,
    integers,
    lanes,
    load,
    load_words,
    reinterpreted,
    rounded_to_bfloat16,
    rounded_to_float16,
    sqrt,
    store,
    total,
    transpose_block,
    where,
    words,
)

Buffer: TypeAlias = Any
Vector: TypeAlias = Any
