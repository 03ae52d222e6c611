"""Compiles and runs the contestants that are written in JAX."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from benchmarks.workload import Program, Run


def to_jax(tree: Any, dtype: str) -> Any:
    """With the real floats in `dtype`."""
    return jax.tree.map(lambda x: jnp.array(x, dtype if x.dtype.kind == "f" else None), tree)


def cotangent(shape: tuple[int, ...], is_complex: bool) -> Any:
    """The same for every contestant, in PyTorch's convention."""
    real, imaginary = np.random.default_rng(1).standard_normal((2, *shape), np.float32)
    return np.asarray(real + 1j * imaginary if is_complex else real)


def forward_and_backward(function: Callable[..., Any], varied: Any, fixed: Any) -> Program:
    """The cotangent is an argument and the result is returned, so that XLA can fold neither."""

    def forward(varied: Any, fixed: Any) -> Any:
        return jax.vjp(lambda *xs: jax.tree.leaves(function(*xs, *fixed)), *varied)

    def both(varied: Any, fixed: Any, g: Any) -> Any:
        y, pullback = forward(varied, fixed)
        return y, pullback(g)

    def saved_bytes() -> int:
        saved = jax.make_jaxpr(lambda *args: forward(*args)[1])(varied, fixed).jaxpr.outvars
        distinct = {var for var in saved if not isinstance(var, Literal)}
        return sum(var.aval.size * var.aval.dtype.itemsize for var in distinct)

    # JAX's complex cotangents and gradients are the conjugates of PyTorch's.
    def results(output: Any) -> Any:
        return output[0], jax.tree.map(jnp.conj, output[1])

    g = jax.tree.leaves(jax.eval_shape(function, *varied, *fixed))
    if not _are_shapes(varied):
        g = [jnp.asarray(cotangent(y.shape, y.dtype.kind == "c").conj(), y.dtype) for y in g]
    return Program(jax.jit(both), (varied, fixed, g), results, saved_bytes=saved_bytes)


def _are_shapes(args: Any) -> bool:
    return any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(args))


def _compiled(program: Program) -> tuple[Any, float]:
    start = time.perf_counter()
    return program.jitted.lower(*program.args).compile(), time.perf_counter() - start


def started(program: Program) -> Run:
    _, first = _compiled(program)  # This also caches the native kernels, as a machine does once.
    jax.clear_caches()
    compiled, second = _compiled(program)
    seconds = min(first, second)
    costs = {"compile": seconds, "temporary": compiled.memory_analysis().temp_size_in_bytes}
    if _are_shapes(program.args):
        return Run(None, costs=costs)
    if program.saved_bytes:
        costs["saved"] = program.saved_bytes()
    jitted, args = program.jitted, list(program.args)

    def call() -> Any:
        output = jax.block_until_ready(jitted(*args))
        if program.is_a_step:
            args[0] = output[0]
        return output

    # Copies, since a view would keep a step from reusing its state's memory.
    return Run(call, [np.array(x) for x in jax.tree.leaves(program.results(call()))], costs)
