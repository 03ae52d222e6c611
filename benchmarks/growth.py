"""How time and memory grow with the batch, the sequence and the vocabulary, and under `vmap`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

import fvjp
from benchmarks import plain
from benchmarks.runs import JaxRun, check, checked_runs, forward_and_backward
from benchmarks.steps import STEPS
from benchmarks.timing import in_turns
from benchmarks.workload import Row, Settings, label

TENFOLD = {"resnet18": (2, 224), "distilgpt2": (1, 128), "digits": (64,)}
"""The smaller size of each step. Its first number is the batch."""
MAPPED = {"distilgpt2": (4, 64), "digits": (64,)}
"""ResNet is missing because its batch norm ties the examples together."""


def _size(name: str, size: tuple[int, ...], settings: Settings) -> tuple[Any, ...]:
    return STEPS[name].tiny if settings.tiny else size


def _row(size: str, runs: dict[str, JaxRun], settings: Settings) -> Row:
    return {
        "size": size,
        "seconds": in_turns(runs, settings.turns or 3),
        "temporary": {name: run.temporary_bytes for name, run in runs.items()},
    }


def tenfold_batch(settings: Settings) -> list[Row]:
    rows = []
    for name, size in TENFOLD.items():
        batch, *rest = _size(name, size, settings)
        small, large = (STEPS[name].at((n, *rest)) for n in (batch, 10 * batch))
        runs = {
            key: checked_runs(workload, settings.dtype, ("fvjp",))[0]["fvjp"]
            for key, workload in (("before", small), ("after", large))
        }
        rows.append(_row(f"{name}, from {small.size}", runs, settings))
    return rows


def _mapped_over_examples(loss: Callable[..., Array], params: Any, *batch: Array) -> Array:
    return jax.vmap(lambda *example: loss(params, *(x[None] for x in example)))(*batch).mean()


def grad_of_vmap(settings: Settings) -> list[Row]:
    rows = []
    for name, size in MAPPED.items():
        workload = STEPS[name].at(_size(name, size, settings))
        batched = checked_runs(workload, settings.dtype, ("fvjp",))[0]["fvjp"]
        function = partial(_mapped_over_examples, workload.fvjp.function)
        mapped = JaxRun(replace(workload.fvjp, function=function), settings.dtype, ())
        tolerance = max(workload.tolerance, 8 * float(jnp.finfo(settings.dtype).eps))
        check(f"vmap of {name}", mapped.results(), batched.results(), tolerance)
        rows.append(
            _row(f"{name}, {workload.size}", {"before": batched, "after": mapped}, settings)
        )
    return rows


def _temporaries(versions: dict[str, Callable[..., Array]], varied: Any, fixed: Any = ()) -> Row:
    """Compiled and never run, so that sizes beyond the machine's memory can be shown."""
    found = {}
    for name, function in versions.items():
        g = jax.eval_shape(function, *varied, *fixed)
        compiled = forward_and_backward(function).lower(varied, fixed, g).compile()
        found[name] = compiled.memory_analysis().temp_size_in_bytes
    return found


def attention_memory(settings: Settings) -> list[Row]:
    versions: dict[str, Callable[..., Array]] = {
        "fvjp": partial(fvjp.scaled_dot_product_attention, is_causal=True),
        "jax": plain.causal_attention,
    }
    rows = []
    for length in (8, 16) if settings.tiny else (1024, 2048, 4096, 8192, 16384):
        q = ShapeDtypeStruct((1, 12, length, 64), settings.dtype)
        temporary = _temporaries(versions, (q, q, q))
        rows.append({"size": f"{length} tokens", "scale": length, "temporary": temporary})
    return rows


def linear_cross_entropy_memory(settings: Settings) -> list[Row]:
    versions: dict[str, Callable[..., Array]] = {
        "fvjp": fvjp.linear_cross_entropy,
        "jax": lambda x, w, labels: plain.cross_entropy(x @ w.T, labels),
    }
    rows = []
    for scale in (1, 2, 4, 8):
        tokens, words = (4 * scale, 16 * scale) if settings.tiny else (2048 * scale, 25000 * scale)
        x, w = (ShapeDtypeStruct((n, 768), settings.dtype) for n in (tokens, words))
        temporary = _temporaries(versions, (x, w), (ShapeDtypeStruct((tokens,), jnp.int32),))
        rows.append({"size": label((tokens, words)), "scale": scale, "temporary": temporary})
    return rows


GROWTH = {
    measure.__name__: measure
    for measure in (tenfold_batch, grad_of_vmap, attention_memory, linear_cross_entropy_memory)
}
