"""Whether the grid of a Pallas kernel fits its operands, which Pallas does not check."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp._jax.jaxprs.reading import equations


def misfits(jaxpr: ClosedJaxpr) -> int:
    """How many dims of the kernels' operands have more blocks than their grid reads, or fewer."""
    calls = (eqn for eqn in equations(jaxpr) if eqn.primitive.name == "pallas_call")
    return sum(sum(_misfits(eqn.params["grid_mapping"])) for eqn in calls)


def _misfits(mapping: Any) -> Iterator[bool]:
    if mapping.num_index_operands or not all(isinstance(n, int) for n in mapping.grid):
        return  # Which blocks it reads is known only when it runs.
    corners = [[np.int32(end * (n - 1)) for n in mapping.grid] for end in (0, 1)]
    for block in mapping.block_mappings[: mapping.num_inputs]:
        with jax.ensure_compile_time_eval():
            ends = [jaxpr_as_fun(block.index_map_jaxpr)(*corner) for corner in corners]
        for size, dim, *indices in zip(block.array_aval.shape, block.block_shape, *ends):
            if type(dim).__name__ in ("Blocked", "Squeezed"):
                yield max(map(int, indices)) + 1 != -(-size // getattr(dim, "block_size", 1))
