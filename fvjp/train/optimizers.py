"""What some of optax's optimizers need beyond a gradient. optax is imported where it is used."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
from jax import Array


def params_for(opt_state: Any, params: Any) -> Any:
    """The parameters as the optimizer keeps them: lookahead has a fast and a slow copy."""
    import optax

    if optax.LookaheadState in _node_types(opt_state) and not _is_pair(params):
        return optax.LookaheadParams.init_synced(params)
    return params


def seen_by_loss(params: Any) -> Any:
    return params.fast if _is_pair(params) else params


def extra_arguments(
    opt_state: Any,
    value: Array,
    grads: Any,
    value_fn: Callable[[Any], Array],
    grad_fn: Callable[[Any], Any],
) -> dict[str, Any]:
    """The keywords for `update`. SAM and the line searches refuse any but their own."""
    import optax

    kinds = _node_types(opt_state)
    if optax.contrib.SAMState in kinds:
        return {"grad_fn": lambda params, _: grad_fn(params)}
    extras = {"value": value, "grad": grads, "value_fn": value_fn}
    if kinds & {optax.contrib.SophiaState, optax.contrib.HutchinsonState}:
        extras["obj_fn"] = value_fn
    return extras


def allow_export(opt_state: Any) -> None:
    """Tell `jax.export` how to serialize optax's named tuples, as optax itself does not."""
    for kind in _node_types(opt_state):
        if issubclass(kind, tuple) and kind.__module__.startswith("optax."):
            name = f"{kind.__module__}.{kind.__qualname__}"
            with suppress(ValueError):  # It has been told before.
                jax.export.register_namedtuple_serialization(kind, serialized_name=name)


def _is_pair(params: Any) -> bool:
    import optax

    return isinstance(params, optax.LookaheadParams)


def _node_types(tree: Any) -> set[type]:
    found: set[type] = set()
    jax.tree.leaves(tree, is_leaf=lambda node: bool(found.add(type(node))))  # type: ignore[func-returns-value]
    return found
