"""What is compiled, and the limits that its figures are held to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

import fvjp
from benchmarks.catalogue import families
from benchmarks.gpu import h100
from benchmarks.gpu.hlo import Module
from benchmarks.jax_runs import forward_and_backward
from benchmarks.libraries import in_jax
from benchmarks.workload import Program, Workload

SMALL_TRIP_BYTES = 64 << 20
"""An H100 moves this in 20 µs, so a loop with smaller trips mostly waits for its launches."""
SPARE_KERNELS = 2
"""What accuracy may cost beyond plain JAX's kernels: for one op, and for all of them together."""
MOST_MEMORY = {"transformers": 0.5, "convolutional": 0.85}
"""A step's temporary memory over plain JAX's, by its model's file."""
_BOUND_FAMILIES, _SCANS = (
    ("norms", "activations", "reductions", "losses"),
    ("cumprod", "sort", "topk"),
)


@dataclass(frozen=True)
class Cost:
    kernels: int
    moved: int
    temporary: int
    waits: int = 0
    small_trips: int = 0

    @classmethod
    def of(cls, program: Program) -> "Cost":
        compiled = h100.compiled(program)
        module, memory = Module(compiled.as_text()), compiled.memory_analysis()
        small = sum(trips for trips, moved in module.loops if moved < SMALL_TRIP_BYTES)
        return cls(module.kernels, module.bytes, memory.temp_size_in_bytes, module.waits, small)


@dataclass(frozen=True)
class Line:
    case: str
    size: str
    dtype: str
    ours: Cost
    plain: Cost

    @classmethod
    def of(cls, case: str, workload: Workload, dtype: str) -> "Line":
        programs: list[Any] = [workload.contestants[name](dtype) for name in ("fvjp", "jax")]
        costs = [*map(Cost.of, programs)]
        jax.clear_caches()
        return cls(case, workload.size, dtype, *costs)

    @property
    def family(self) -> str:
        return next((name for name, cases in families().items() if self.case in cases), "")


def attention_stack(layers: int, length: int, dtype: str = "float32") -> Line:
    """Layers of causal attention, each on the last one's result."""

    def stack(ops: Any, x: jax.Array) -> jax.Array:
        for _ in range(layers):
            x = ops.scaled_dot_product_attention(x, x, x, is_causal=True)
        return x

    def program(ops: Any, dtype: str) -> Program:
        x = jax.ShapeDtypeStruct((8, 12, length, 64), dtype)
        return forward_and_backward(partial(stack, ops), (x,), ())

    contestants = {"fvjp": partial(program, fvjp), "jax": partial(program, in_jax)}
    return Line.of(f"{layers} layers", Workload(f"8×12×{length}×64", contestants), dtype)


def op_misses(lines: list[Line]) -> Iterator[str]:
    bound = [line for line in lines if line.family in _BOUND_FAMILIES and line.case not in _SCANS]
    counts = {line.case: (line.ours.kernels, line.plain.kernels) for line in bound}
    counts["all the norms, activations, reductions and losses"] = (
        sum(line.ours.kernels for line in bound),
        sum(line.plain.kernels for line in bound),
    )
    for name, (ours, plain) in counts.items():
        if ours > plain + SPARE_KERNELS:
            yield f"{name}: {ours} kernels against {plain}"


def step_misses(line: Line) -> Iterator[str]:
    ours, plain, name = line.ours, line.plain, f"{line.case} in {line.dtype}"
    if ours.kernels > plain.kernels:
        yield f"{name}: {ours.kernels} kernels against {plain.kernels}"
    if ours.moved > plain.moved:
        yield f"{name}: {ours.moved / plain.moved:.2f} times the bytes moved"
    if (most := MOST_MEMORY.get(line.family)) and ours.temporary > most * plain.temporary:
        yield f"{name}: {ours.temporary / plain.temporary:.2f} of the memory, and at most {most}"
    if ours.waits:
        yield f"{name}: the host waits for the device in {ours.waits} places"
    if ours.small_trips > plain.small_trips:
        yield f"{name}: {ours.small_trips} trips of small loops against {plain.small_trips}"


def attention_misses(four: Line, eight: Line, long: Line, longer: Line) -> Iterator[str]:
    """`longer` has four times the length of `long`."""
    if four.ours.temporary > four.plain.temporary / 2:
        yield f"attention: {four.ours.temporary / four.plain.temporary:.2f} of the memory"
    if eight.ours.temporary - four.ours.temporary > 8 * 12 * 1024**2 * 4:
        yield "attention: four more layers take more memory than one layer's scores"
    if longer.ours.temporary > 4.1 * long.ours.temporary:
        yield "attention: memory grows faster than the length"
