"""A port too large for float64 and a search: its example alone, in its own dtypes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from fvjp._jax import ClosedJaxpr, jaxpr_as_fun
from fvjp._jax.jaxprs import Rule, rules_in
from fvjp.check.port.lending import Lender, jittered
from fvjp.check.port.oracle import raised_in_pytorch, require_same_shapes
from fvjp.check.port.original import (
    REFUSALS,
    Original,
    buffers_restored,
    functions_in,
    holds_floats,
    shared,
    to_numpy,
)
from fvjp.check.port.sketches import distance, sketch
from fvjp.check.report.records import MOST_ROUNDING, Finding, Row, Status
from fvjp.check.report.report import Report
from fvjp.check.trace.arguments import Leaves, name_of, to_parts
from fvjp.check.trace.kinds import Kind
from fvjp.check.trace.options import Options
from fvjp.check.trace.points import EXAMPLE, Vector

MOST_ENTRIES = 1 << 21
"""Of the arguments, the arrays that the port closes over and its results, for the full check."""
MARGIN = 3.0
"""A difference counts beyond `rtol`, and this many times what a tenth of that moves PyTorch's."""
BLOCK = 1 << 20


def entries_of(port: ClosedJaxpr) -> int:
    return sum(getattr(x, "size", 1) for x in (*port.in_avals, *port.consts, *port.out_avals))


def cotangents_for(port: ClosedJaxpr, seed: int) -> list[Vector]:
    rng = np.random.default_rng(seed)
    return [
        rng.standard_normal(y.shape, np.float32).astype(y.dtype, copy=False) for y in port.out_avals
    ]


class Gap(NamedTuple):
    """Between an array of the port and the original's."""

    error: float
    size: float
    worst: tuple[int, ...]
    got: float
    want: float
    sketch: Vector
    """Of the original's."""


def compare_large(
    original: Original, port: ClosedJaxpr, results: Leaves, options: Options
) -> Report:
    arguments, cotangents = original.arguments, cotangents_for(port, options.seed)
    try:
        lender = Lender(original)
    except REFUSALS as error:
        raise raised_in_pytorch(error) from error

    def run(*floats: Any) -> list[Any]:
        # Not under `jit`, which would compile each of a model's equal layers again.
        return jaxpr_as_fun(port)(*floats, *arguments.fixed)

    findings, rows = [], []
    gaps, wrong, functions = _compared(lender, port, run(*arguments.inputs), None, options.rtol)
    if wrong.any():
        name = results.names[results.owners[int(np.argmax(wrong))]]
        message = f"The value differs from PyTorch's on {EXAMPLE}."
        result = None if name == "result" else name
        findings.append(Finding(Kind.VALUE, message, inputs=EXAMPLE, result=result))
    elif arguments.inputs:
        gradients = jax.vjp(run, *arguments.inputs)[1](cotangents)
        gaps, wrong, _ = _compared(lender, port, gradients, cotangents, options.rtol)
    is_buffer = [original.is_buffer[i] for i in arguments.leaves.owners]
    for i, (name, x) in enumerate(zip(arguments.names, arguments.inputs)):
        row = Row(
            name, x.shape, x.dtype.name, Status.SETTING if is_buffer[i] else Status.NOT_CHECKED
        )
        rows.append(row if is_buffer[i] or findings else _filled(row, gaps[i], wrong[i]))
    if faulty := [row for row in rows if row.verdict is Status.FAULT]:
        name = max(faulty, key=lambda row: np.nan_to_num(row.relative or 0, nan=np.inf)).name
        message = f"The gradient of {name} differs from PyTorch's on {EXAMPLE}."
        findings.append(Finding(Kind.GRADIENT, message, argument=name, inputs=EXAMPLE))
    if not findings and any(np.isnan(gap.want) for gap in gaps):
        findings.append(
            Finding(Kind.UNCHECKED, "PyTorch's own result is not finite on the example.")
        )
    return Report(
        name_of(arguments.f),
        arguments.parameters,
        "PyTorch",
        findings,
        rules_in(port),
        rows,
        _notes(port, bool(rows), [rule for rule in functions if rule.name not in options.trust]),
        points=1,
        results=results.names,
    )


def _compared(
    lender: Lender,
    port: ClosedJaxpr,
    ours: Sequence[Any],
    cotangents: Sequence[Vector] | None,
    rtol: float,
) -> tuple[list[Gap], Vector, list[Rule]]:
    """The results, or with `cotangents` the gradients; which are wrong; the `Function`s."""
    found: dict[int, Gap] = {}
    moved: dict[int, float] = {}

    def measure(i: int, theirs: Vector) -> None:
        found[i] = _gap(np.asarray(ours[i]), theirs)

    def measure_again(i: int, theirs: Vector) -> None:
        moved[i] = distance(sketch(theirs), found[i].sketch)

    functions = _run(lender, port, cotangents, 0, measure)
    gaps = [found[i] for i in range(len(ours))]
    excess = np.array([gap.error - rtol * gap.size for gap in gaps])
    if (excess > 0).any():
        _run(lender, port, cotangents, rtol / 10, measure_again)
        excess -= [MARGIN * moved[i] for i in range(len(ours))]
    return gaps, ~(excess <= 0), functions


def _run(
    lender: Lender,
    port: ClosedJaxpr,
    cotangents: Sequence[Vector] | None,
    jitter: float,
    take: Callable[[int, Vector], None],
) -> list[Rule]:
    """Hands each of the original's arrays to `take` as it is made, and keeps none."""
    import torch

    original, owners = lender.original, lender.original.arguments.leaves.owners
    leaves, floats = lender.tensors(jitter)
    waiting = dict(enumerate(leaves))

    def disturb(module: Any, args: Any, y: Any) -> Any:
        return jittered(y, jitter) if jitter and torch.is_tensor(y) and holds_floats(y) else None

    def hand_over(leaf: int, x: Any) -> None:
        gradient, x.grad = torch.zeros_like(x) if x.grad is None else x.grad, None
        for i, part in enumerate(to_parts([to_numpy(gradient)]), owners.index(leaf)):
            take(i, part)
        del waiting[leaf]

    with buffers_restored(), torch.nn.modules.module.register_module_forward_hook(disturb):
        results = original(floats, original.arguments.fixed)
        require_same_shapes(port, results)
        functions = functions_in(results)
        if cotangents is None:
            for i, y in enumerate(results):
                take(i, to_numpy(y))
            return functions
        for leaf, x in enumerate(leaves):
            x.register_post_accumulate_grad_hook(partial(hand_over, leaf))
        if live := [(y, shared(g).to(y)) for y, g in zip(results, cotangents) if y.requires_grad]:
            torch.autograd.backward(*zip(*live), inputs=leaves)
    for leaf, x in list(waiting.items()):
        hand_over(leaf, x)
    return functions


def _gap(got: Vector, want: Vector) -> Gap:
    """By blocks, since a copy in float64 of the largest weight is itself large."""
    a, b, squares, worst, at = got.ravel(), want.ravel(), np.zeros(2), -1.0, 0
    for start in range(0, a.size, BLOCK):
        x, y = (side[start : start + BLOCK].astype(np.float64) for side in (a, b))
        same = (x == y) | (np.isnan(x) & np.isnan(y))
        error = np.nan_to_num(np.where(same, 0, np.abs(x - y)), nan=np.inf, posinf=np.inf)
        squares += np.square(error).sum(), np.square(y[np.isfinite(y)]).sum()
        error = np.where(np.isnan(y), np.inf, error)
        if error.max() > worst:
            worst, at = error.max(), start + int(np.argmax(error))
    index = tuple(map(int, np.unravel_index(at, got.shape))) if a.size else ()
    ours, theirs = (float(side[at]) if a.size else 0.0 for side in (a, b))
    apart, size = np.sqrt(squares).tolist()
    return Gap(apart, size, index, ours, theirs, sketch(want))


def _filled(row: Row, gap: Gap, is_wrong: bool) -> Row:
    relative = gap.error / gap.size if gap.size else None if gap.error else 0.0
    is_close = relative is not None and relative <= MOST_ROUNDING
    status = Status.FAULT if is_wrong else Status.AGREES if is_close else Status.ROUNDING
    error = abs(gap.got - gap.want)
    return replace(
        row,
        verdict=status,
        error=error,
        index=gap.worst,
        inputs=EXAMPLE,
        got=gap.got,
        want=gap.want,
        relative=relative,
    )


def _notes(port: ClosedJaxpr, has_floats: bool, functions: Sequence[Rule]) -> list[str]:
    size = f"Only the example was tried, in its own dtypes: it has {entries_of(port):,} entries."
    notes = [size if has_floats else "There is no float argument, so only values were compared."]
    names = ", ".join(rule.name for rule in functions)
    return notes + [
        f"Whether the backward of {names} is itself right shows at a smaller size."
    ] * bool(names)
