"""What a family's file needs to describe its cases."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax

import fvjp
from benchmarks.jax_runs import forward_and_backward, to_jax
from benchmarks.workload import Case, Contestant, Program, Run, Shape, Workload


def workload(
    size: str,
    name: str | tuple[str, ...],
    call: Callable[..., Any],
    in_jax: Callable[..., Any],
    varied: tuple[Any, ...],
    fixed: tuple[Any, ...] = (),
    *,
    flops: int = 0,
    tolerance: float = Workload.tolerance,
    has_images: bool = False,
    compiles: bool = True,
) -> Workload:
    """A call on the NumPy arrays `(*varied, *fixed)`, differentiated by `varied`.

    Args:
        name: of the op, such as `linalg.svd`, or of several.
        call: `call(*ops, *arrays)` gets fvjp's ops, and then PyTorch's. It returns a real or
            complex array, or a tuple of them.
        in_jax: `in_jax(*arrays)` is the same as JAX's users write it.
        has_images: whether PyTorch also gets to run with channels last.
        compiles: false where `torch.compile` would only call eager PyTorch's kernel.
    """
    names = (name,) if isinstance(name, str) else name

    def with_jax(function: Callable[..., Any], dtype: str) -> Program:
        return forward_and_backward(function, *to_jax((varied, fixed), dtype))

    def with_torch(way: str, dtype: str) -> Run:
        from benchmarks import torch_runs  # Only now: compiling for a GPU needs no PyTorch.

        ops = [*map(torch_runs.op_named, names)]
        return torch_runs.forward_and_backward(
            lambda *arrays: call(*ops, *arrays), varied, fixed, dtype, way, has_images
        )

    ours = partial(call, *(reduce(getattr, each.split("."), fvjp) for each in names))
    ways = ["eager", *["channels_last"] * has_images, *["compiled"] * compiles]
    contestants: dict[str, Contestant] = {
        "fvjp": partial(with_jax, ours),
        "jax": partial(with_jax, in_jax),
        **{way: partial(with_torch, way) for way in ways},
    }
    results = jax.eval_shape(in_jax, *varied, *fixed)
    moved = jax.tree.leaves((varied, fixed, results, results, varied))
    elements = sum(math.prod(x.shape) for x in moved)
    return Workload(size, contestants, tolerance=tolerance, flops=flops, elements_moved=elements)


def case(
    group: str,
    build: Callable[..., Workload],
    sizes: Sequence[tuple[Any, ...]],
    *,
    tiny: tuple[Any, ...],
    dtypes: tuple[str, ...] = Case.dtypes,
) -> Case:
    """Of two or three sizes from real uses, the last of them odd. They are numbered from 1."""
    return Case(group, build, {str(n): size for n, size in enumerate(sizes, 1)}, tiny, dtypes)


def with_options(**options: Any) -> Callable[..., Any]:
    return lambda op, *arrays: op(*arrays, **options)


def shapes(*each: Shape) -> list[tuple[Shape]]:
    return [(shape,) for shape in each]


IMAGE, ROWS = (2, 4, 7, 6), (5, 9)
"""Tiny shapes."""
LOGITS = shapes((4096, 1000), (128, 32000), (77, 50257))
