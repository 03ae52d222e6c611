"""Runs one call in both libraries and says how it went."""

import itertools
import re
import traceback
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

import fvjp
from fvjp._core.registry import DECLARATIONS, OPS
from tests.conformance.calls import NO_COMPLEX, calls, fresh, to_jax
from tests.conformance.differences import difference_for, refusal
from tests.oracles import jax_results, torch_results

TOLERANCES = {"float64": (1e-9, 1e-11), "float32": (1.3e-6, 1e-5)}
"""Relative and absolute. A few samples ask for float32, and get PyTorch's own tolerance for it."""
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}

PROGRAMS_KEPT = 100
"""Each compiled program maps memory, and a process may hold only so many maps."""
_judged = itertools.count(1)


@dataclass(frozen=True)
class Verdict:
    call: str
    is_error_input: bool
    failure: str | None = None
    difference: str | None = None
    """The name of the deliberate difference, if PyTorch itself would not have passed."""


def judge_op(name, at_most=None):
    """The verdict on each call of one op."""
    verdicts = []
    for call in calls(name, at_most):
        verdicts.append(judge(call))
        if next(_judged) % PROGRAMS_KEPT == 0:
            jax.clear_caches()
    return verdicts


def judge(call):
    difference = difference_for(call)
    if difference and difference.intended is None:
        return Verdict(str(call), call.error is not None, difference=difference.name)
    by_design = difference is not None and difference.intended is refusal
    adapt, rounded = (difference.adapt, difference.rounded) if difference else (dict, np.round)
    ours = call.function(lambda *args, **kwargs: OPS[call.op](*args, **adapt(kwargs)), to_jax)
    inputs = {"as given": call.arrays}
    if any(x.size for x in call.arrays):
        inputs["on ties"] = [np.asarray(rounded(x)) for x in call.arrays]

    with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
        wanted = pytorchs = _outcomes(call, call.pytorch, inputs)
        if call.error == NO_COMPLEX and _has_no_complex(call, pytorchs):
            return Verdict(str(call), True, _bad_refusal(call, ours, by_design=False))
        if difference:
            wanted = _outcomes(call, difference.intended(call), inputs)
        if not isinstance(wanted, Exception):
            failure = _mismatch(wanted, ours, inputs, not difference or difference.compiled)
        elif call.error is not None or by_design:
            failure = _bad_refusal(call, ours, by_design)
        else:
            failure = f"the oracle raised {_brief(wanted)}"
    differs = difference and (by_design or not _agree(wanted, pytorchs))
    return Verdict(str(call), call.error is not None, failure, difference.name if differs else None)


def _has_no_complex(call, pytorchs):
    """PyTorch lets some such calls through, as when `p` is 0 or no gradient is asked for."""
    return isinstance(pytorchs, Exception) or not DECLARATIONS[call.op].takes_complex


def _outcomes(call, op, inputs):
    """The values and gradients of a PyTorch function for each of `inputs`, or its error."""
    function = call.function(op, fresh)
    try:
        return {kind: torch_results(function, arrays) for kind, arrays in inputs.items()}
    except Exception as error:
        return error


def _agree(first, second):
    if isinstance(first, Exception) or isinstance(second, Exception):
        return isinstance(first, Exception) and isinstance(second, Exception)
    return not any(_disagreement(first[kind], second[kind]) for kind in first)


def _mismatch(wanted, ours, inputs, compiled):
    program = jax_results(ours) if compiled else jax_results(ours).__wrapped__
    for kind, arrays in inputs.items():
        try:
            got = program(arrays)
        except Exception as error:
            return f"raised {_brief(error)}"
        if found := _disagreement(got, wanted[kind]):
            return f"{kind}, {found}"
    return None


def _disagreement(got, want):
    for what, ours, theirs in zip(("result", "gradient"), got, want):
        if len(ours) != len(theirs):
            return f"{len(ours)} {what}s for {len(theirs)}"
        for place, (a, b) in enumerate(zip(map(np.asarray, ours), theirs)):
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return f"{what} {place} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
            wrong = ~np.isclose(a, b, *TOLERANCES.get(a.dtype.name, (0, 0)), equal_nan=True)
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return f"{what} {place} at {at} is {a[at]}, not {b[at]} ({wrong.sum()} of {a.size})"
    return None


def _bad_refusal(call, ours, by_design):
    """What is wrong with the way fvjp refuses the call, if anything."""
    try:
        with _unfiltered_tracebacks():
            ours(*call.arrays)
    except Exception as error:
        out_of_range = not by_design and re.search("out of (range|bounds)", call.error)
        allowed = (IndexError,) if out_of_range else (ValueError, IndexError, TypeError)
        if type(error) not in allowed:
            return f"raised {_brief(error)}, not {' or '.join(kind.__name__ for kind in allowed)}"
        origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if not origin.is_relative_to(Path(fvjp.__file__).parent):
            return f"left the refusal to {origin.name}: {_brief(error)}"
        return None
    return f"accepted what PyTorch refuses with {call.error!r}"


@contextmanager
def _unfiltered_tracebacks():
    """JAX hides its own frames, which would make its errors look like fvjp's."""
    before = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    try:
        yield
    finally:
        jax.config.update("jax_traceback_filtering", before)


def _brief(error):
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
