"""The program of one step: the gradient, then the update."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import DType, is_inexact
from fvjp._core.faults import with_faults
from fvjp._core.fusing import fused_update, with_signals
from fvjp._transforms.derivatives import unboxed
from fvjp._transforms.settings import put_back, taken_out, untrained_paths
from fvjp.train.accumulation import InParts, Whole
from fvjp.train.dispatch import TrainStep
from fvjp.train.objective import Inputs, Objective
from fvjp.train.optimizers import extra_arguments, seen_by_loss
from fvjp.train.precision import checked_dtype, has_overflowed, next_scale
from fvjp.train.state import TrainState, settled

if TYPE_CHECKING:
    import optax


def train_step(
    loss: Callable[..., Any],
    optimizer: "optax.GradientTransformation",
    *,
    has_aux: bool = False,
    accumulate: int = 1,
    weight: Callable[..., Any] | None = None,
    compute_dtype: DType | None = None,
    donate: bool = False,
) -> TrainStep:
    """A jitted `step(state, *batch, frozen=None)`, which returns the next state and the loss.

    It calls `loss(params, *batch)`. A loss with a parameter named `key` also gets a fresh key, and
    one named `frozen` gets the step's argument of that name: weights that are not trained. Where
    the state has a `model_state`, the loss gets it under that name and returns
    `(loss, model_state)`.

    Args:
        has_aux: the loss returns one more item, last, and the step returns `state, (loss, aux)`.
        accumulate: run the batch in this many parts, one after the other, and update once. For a
            sum of mean losses that is the whole batch's update, also with ignored or weighted
            targets. Part `i` is `batch[i::accumulate]`, which keeps a sharded batch on its
            devices. `aux` comes back stacked, with a row for each part.
        weight: `weight(*part)` is how much a part counts, for a loss that divides by a number of
            targets itself. The step then takes the weighted mean of the parts' own losses.
        compute_dtype: the loss gets the floats of `params`, `frozen` and the batch in this dtype,
            while the state keeps its own. With float16 the gradients are scaled, and a step in
            which they overflow is skipped.
        donate: reuse the given state's memory, after which that state cannot be used.
    """
    import optax  # Takes as long to import as all of fvjp.

    if type(accumulate) is not int or accumulate < 1:
        raise ValueError(f"train_step: accumulate must be a positive int, not {accumulate!r}")
    dtype = None if compute_dtype is None else checked_dtype(compute_dtype)
    is_scaled = dtype == np.float16
    update = optax.with_extra_args_support(optimizer).update
    evaluator = Whole if accumulate == 1 else partial(InParts, count=accumulate, weight=weight)

    def advance(state: TrainState, batch: tuple[Any, ...], frozen: Any) -> tuple[TrainState, Any]:
        key, drawn = jax.random.split(state.key)
        model = seen_by_loss(state.params)
        trained, untrained = taken_out(model, untrained_paths(model))
        scale = jnp.asarray(state.loss_scale)
        objective = Objective(loss, has_aux, untrained, frozen, dtype, scale if is_scaled else None)
        at = evaluator(objective, Inputs(state.model_state, drawn, batch))

        def differentiated(trained: Any) -> tuple[Any, Any]:
            (outputs, grads), failed = _nan_at_fault(at.value_and_grad, trained)
            return outputs, (grads, failed)

        found, signals = (
            with_signals(differentiated, trained) if donate else (differentiated(trained), None)
        )
        (value, (model_state, aux)), (grads, failed) = found
        extras = extra_arguments(
            state.opt_state,
            unboxed(value),
            grads,
            value_fn=lambda params: unboxed(_nan_at_fault(at.value, params)[0][0]),
            grad_fn=lambda params: _nan_at_fault(at.value_and_grad, params)[0][1],
        )
        params, kept = taken_out(state.params, untrained_paths(state.params))

        def updated(unchanged: tuple[Any, ...]) -> tuple[Any, ...]:
            params, opt_state, _, scale = unchanged
            updates, opt_state = update(grads, opt_state, params, **extras)
            changed = optax.apply_updates(params, updates), opt_state, model_state
            if not is_scaled:
                return *changed, scale
            # A bad index is no overflow: its NaN must reach the weights.
            overflowed = has_overflowed((grads, updates)) & jnp.logical_not(failed)
            changed = jax.tree.map(partial(jnp.where, overflowed), unchanged[:3], changed)
            return *changed, next_scale(scale, overflowed, state.step)

        before = params, state.opt_state, state.model_state, scale
        params, opt_state, model_state, scale = fused_update(updated, before, signals)
        params = put_back(params, kept)
        stepped = TrainState(params, opt_state, state.step + 1, key, model_state, scale)
        return settled(stepped), (value, aux) if has_aux else value

    return TrainStep(advance, donate)


def _nan_at_fault(function: Callable[[Any], Any], params: Any) -> tuple[Any, Array | bool]:
    """The results, all NaN if an op met a bad index that it had no NaN for, and whether one did.

    Stopping the program would take a call back to the host, which slows every step.
    """
    results, failed = with_faults(lambda: function(params))
    if failed is None:
        return results, False
    return jax.tree.map(
        lambda x: jnp.where(failed, jnp.nan, x) if is_inexact(x.dtype) else x, results
    ), failed
