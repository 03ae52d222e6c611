"""`compare` and `assert_gradients`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from fvjp._jax.logs import quiet_callbacks
from fvjp._torch import ConvertedModule
from fvjp.check.report.report import Report
from fvjp.check.survey.ports import compare_port
from fvjp.check.survey.summary import broken_report, surveyed
from fvjp.check.trace.options import Domain, Options
from fvjp.check.trace.tracing import BrokenRule


def compare(
    f: Callable[..., Any] | ConvertedModule,
    *args: Any,
    against: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    trust: Collection[str] = (),
    domain: Domain | None = None,
    search: bool = True,
    shapes: bool | Sequence[Sequence[Sequence[int]]] = True,
    options: bool | Mapping[str, Sequence[Any]] = True,
    budget: float | None = None,
    order: int = 1,
    rtol: float = 1e-4,
    seed: int = 0,
    time: bool = False,
) -> Report:
    """Check the hand-written rules in `f` against plain `jax.grad` of the same forward.

    `f` is any JAX function of pytrees, and `args` an example of its inputs. Every float leaf is
    differentiated, on the example and on zeros, ties, thresholds and extremes, then at other shapes
    and options, under `vmap` and in forward mode. At a kink any valid subgradient passes. A rule
    that raises on the example is a fault in the report.

    Args:
        against: a PyTorch function of the same arguments, a `torch.autograd.Function`, or a
            module, whose weights may be the first argument. Its values and gradients are then the
            reference, and its conventions at ties too.
        reference: a JAX function whose gradient `f` has on purpose, in place of its own.
        trust: the names of rules to take as they are, such as a straight-through estimator.
        domain: an open interval `(low, high)` that the search stays in, or a dict from an
            argument's name or position to one.
        search: whether to try other inputs than the example.
        shapes: `False` keeps the example's shapes. A list gives those to try, each with a shape
            for every array: `[((5, 8), (8,)), ...]`.
        options: `False` keeps the options as they are. A dict gives the values to try for some of
            them, such as `{"block": [4, 8], "causal": []}`, and the others are still searched.
        budget: the seconds after which the search stops: 8 for a small function, else 30.
        order: check derivatives up to this order.
        rtol: the relative error of a formula that counts as a fault, beyond rounding.
        seed: for the searched inputs and cotangents.
        time: also time a forward and backward pass of each side.

    Raises:
        TypeError: `f` has no float argument or no float result.
        ValueError: `f` raises on the example.
    """
    if isinstance(f, ConvertedModule):
        args = (f.params, *args)
        f = _as_function(f)
    if not callable(f):
        raise TypeError(f"compare takes a function and then its arguments, not {type(f).__name__}")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1, not {rtol}")
    if budget is not None and not budget > 0:
        raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
    if not isinstance(shapes, bool | list | tuple):
        raise TypeError(f"shapes must be True, False or a list, not {shapes!r}")
    lists = options.values() if isinstance(options, Mapping) else [options]
    if not isinstance(options, bool) and not (
        isinstance(options, Mapping) and all(isinstance(v, list | tuple | range) for v in lists)
    ):
        raise TypeError(f"options must be True, False or a dict of lists, not {options!r}")
    if against is not None and (reference or order > 1):
        raise ValueError("against cannot be combined with reference or order")
    trust = [trust] if isinstance(trust, str) else trust
    asked = Options(against, reference, trust, domain, search, rtol, seed, shapes, options, budget)
    with _tolerating_nans():
        if against is not None:
            return compare_port(f, args, asked, time)
        try:
            return surveyed(f, args, asked, order, time)[0]
        except BrokenRule as broken:
            return broken_report(f, args, broken)


def assert_gradients(f: Callable[..., Any] | ConvertedModule, *args: Any, **options: Any) -> None:
    """Raise an `AssertionError` that holds the report, unless `compare` finds no fault."""
    __tracebackhide__ = True
    report = compare(f, *args, **options)
    if not report.ok:
        raise AssertionError(str(report))


def _as_function(model: ConvertedModule) -> Callable[..., Any]:
    def converted(params: dict[str, Any], *args: Any) -> Any:
        return model.apply(params | model.frozen | model.buffers, *args)[0]

    return converted


@contextmanager
def _tolerating_nans() -> Iterator[None]:
    """The search leaves the function's domain on purpose."""
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False), quiet_callbacks():
        yield
