"""A batch's loss and gradient, at once or from its parts in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fvjp._core import wide, widened
from fvjp._core.recomputing import keeping_less
from fvjp._transforms.derivatives import unboxed, value_and_grad
from fvjp.train.objective import Inputs, Loss, Outputs
from fvjp.train.pooling import Pooling


class Whole:
    """The batch at once."""

    def __init__(self, loss: Loss, inputs: Inputs) -> None:
        self._loss, self._inputs = loss, inputs

    def value(self, params: Any) -> Outputs:
        """The loss, which an optimizer may differentiate to any order."""
        return self._loss(params, self._inputs)

    def value_and_grad(self, params: Any) -> tuple[Outputs, Any]:
        return _value_and_grad(self.value, params)


class InParts(Whole):
    """The batch in `count` parts, with only one part's activations in memory at a time."""

    def __init__(
        self, loss: Loss, inputs: Inputs, count: int, weight: Callable[..., Any] | None
    ) -> None:
        super().__init__(loss, inputs)
        sizes = {x.shape[0] for x in jax.tree.leaves(inputs.batch) if x.ndim}
        if len(sizes) != 1 or min(sizes) % count or not min(sizes):
            raise ValueError(
                f"train_step: with accumulate={count}, the batch's arrays need one leading size "
                f"that is a multiple of {count}, but theirs are {sorted(sizes)}"
            )
        self._count, self._rows, self._weight = count, min(sizes) // count, weight

    def value(self, params: Any) -> Outputs:
        return self._value(self._pooling(params), params)

    def value_and_grad(self, params: Any) -> tuple[Outputs, Any]:
        pooling = self._pooling(params)
        if pooling and not pooling.is_constant:
            return value_and_grad(partial(self._value, pooling), has_aux=True)(params)
        loss = self._pooled_loss(pooling, params)

        def add_part(carry: tuple[Any, Any], i: Array) -> tuple[Any, Any]:
            total, model_state = carry
            part = self._part(i, model_state)
            share = self._share(part)
            (value, (model_state, aux)), grads = _value_and_grad(loss, params, part)
            total = jax.tree.map(lambda sum_, grad: sum_ + _weighted(grad, share), total, grads)
            return (total, model_state), (value, share, aux)

        zeros = jax.tree.map(lambda x: jnp.zeros_like(x, widened(x.dtype)), params)
        (total, model_state), (values, shares, aux) = lax.scan(
            add_part, (zeros, self._inputs.model_state), jnp.arange(self._count)
        )
        divisor = jnp.where(shares.sum() == 0, 1, shares.sum())
        grads = jax.tree.map(lambda sum_, x: (sum_ / divisor).astype(x.dtype), total, params)
        return (_mean(values, shares), (model_state, aux)), grads

    def _value(self, pooling: Pooling | None, params: Any) -> Outputs:
        loss = self._pooled_loss(pooling, params)

        def evaluate(params: Any, part: Inputs) -> tuple[Any, Any]:
            share = self._share(part)
            # The gradient of a part that counts for nothing may be NaN.
            params = jax.tree.map(lambda x: jnp.where(share == 0, lax.stop_gradient(x), x), params)
            value, (model_state, aux) = loss(params, part)
            return (value, share, aux), model_state

        (values, shares, aux), model_state = self._stacked(evaluate, params)
        return _mean(values, shares), (model_state, aux)

    def _pooling(self, params: Any) -> Pooling | None:
        if self._weight:
            return None
        part = self._part(jnp.int32(0), self._inputs.model_state)
        pooling = Pooling(self._loss, params, part, self._inputs, self._rows)
        return pooling if pooling.is_needed else None

    def _pooled_loss(self, pooling: Pooling | None, params: Any) -> Loss:
        if pooling is None:
            return self._loss
        # Where only divisors that come from the targets are pooled, none of the model runs here.
        sums, _ = self._stacked(pooling.sums, params)
        return partial(pooling.loss, [x.mean(0) for x in sums])

    def _stacked(self, function: Callable[[Any, Inputs], Any], params: Any) -> tuple[Any, Any]:
        """Each part's result and the last model state. A backward pass runs each part again."""
        widened_params = jax.tree.map(wide, params)  # So that their gradients add up in float32.

        @partial(jax.checkpoint, prevent_cse=False)
        def turn(model_state: Any, i: Array) -> tuple[Any, Any]:
            narrow = jax.tree.map(lambda x, like: x.astype(like.dtype), widened_params, params)
            result, model_state = function(narrow, self._part(i, model_state))
            return lax.stop_gradient(model_state), result

        model_state, results = lax.scan(turn, self._inputs.model_state, jnp.arange(self._count))
        return results, model_state

    def _part(self, i: Array, model_state: Any) -> Inputs:
        def every_nth(x: Array) -> Array:
            return jnp.reshape(x, (self._rows, self._count, *x.shape[1:]))[:, i] if x.ndim else x

        key, batch = self._inputs.key, self._inputs.batch
        return Inputs(model_state, jax.random.fold_in(key, i), jax.tree.map(every_nth, batch))

    def _share(self, part: Inputs) -> Array:
        share = jnp.asarray(unboxed(self._weight(*part.batch)) if self._weight else 1, jnp.float32)
        if share.size != 1:
            raise ValueError(
                f"train_step: weight must return one number for a part, not shape {share.shape}"
            )
        return share.reshape(())


def _value_and_grad(loss: Callable[..., Outputs], *args: Any) -> tuple[Outputs, Any]:
    return keeping_less(lambda: value_and_grad(loss, has_aux=True)(*args))


def _weighted(x: Array, share: Array) -> Array:
    # A part with no targets has a mean of 0/0.
    return jnp.where(share == 0, 0, wide(x) * share)


def _mean(values: Any, shares: Array) -> Any:
    return jax.tree.map(
        lambda x: (_weighted(x, shares).sum() / shares.sum()).astype(x.dtype), values
    )
