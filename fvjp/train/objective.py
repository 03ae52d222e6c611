"""The user's loss in one form, whichever arguments it takes and whatever it returns."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fvjp._core import wide
from fvjp._transforms.derivatives import boxed_as
from fvjp._transforms.settings import Settings, put_back
from fvjp.train.precision import floats_in, with_scaled_gradient


class Inputs(NamedTuple):
    """What a loss gets beside the parameters, and what differs between the parts of a batch."""

    model_state: Any
    key: Array
    batch: tuple[Any, ...]


Outputs = tuple[Any, tuple[Any, Any]]
"""`value, (model_state, aux)`."""
Loss = Callable[[Any, Inputs], Outputs]


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss as a function of the arrays that are trained."""

    loss: Callable[..., Any]
    has_aux: bool
    untrained: Settings
    frozen: Any
    dtype: np.dtype[Any] | None
    """The dtype to compute in, if that is not the arrays' own."""
    scale: Array | None
    """What multiplies the gradients while they are in that dtype."""

    def __call__(self, trained: Any, inputs: Inputs) -> Outputs:
        if self.dtype is None:
            return self._call(trained, self.frozen, inputs)
        if self.scale is not None:
            trained = with_scaled_gradient(jax.tree.map(wide, trained), 1 / self.scale)
        # A number in the batch, such as a temperature, widens nothing and so need not be rounded.
        inputs = inputs._replace(batch=floats_in(self.dtype, inputs.batch, least_ndim=1))
        trained, frozen = floats_in(self.dtype, (trained, self.frozen))
        value, (model_state, aux) = self._call(trained, frozen, inputs)

        value = jax.tree.map(wide, value)
        if self.scale is not None:
            value = with_scaled_gradient(value, self.scale)
        model_state = jax.tree.map(
            lambda new, old: new if new.dtype == old.dtype else new.astype(old.dtype),
            model_state,
            inputs.model_state,
        )
        return value, (model_state, aux)

    def _call(self, trained: Any, frozen: Any, inputs: Inputs) -> Outputs:
        has_state = inputs.model_state is not None
        args, kwargs = self._arguments(put_back(trained, self.untrained), frozen, inputs)
        output = self.loss(*args, **kwargs)

        names = ["loss", *["model_state"] * has_state, *["aux"] * self.has_aux]
        items = output if isinstance(output, tuple | list) else (output,)
        if len(items) != len(names):
            raise TypeError(
                f"train_step: the loss must return ({', '.join(names)}), not {len(items)} item(s); "
                "has_aux=True allows for aux, and a TrainState with a model_state for that"
            )
        found = dict(zip(names, items))
        # Tensors where the state had them and no others, or the next step would compile again.
        structure = jax.tree.structure(inputs.model_state)
        model_state = boxed_as(structure, found.get("model_state"), "model_state")
        return found["loss"], (jax.tree.map(jnp.asarray, model_state), found.get("aux"))

    def _arguments(
        self, params: Any, frozen: Any, inputs: Inputs
    ) -> tuple[list[Any], dict[str, Any]]:
        signature = inspect.signature(self.loss)
        declared = signature.parameters.values()
        args = [params, *inputs.batch]
        kwargs = {} if inputs.model_state is None else {"model_state": inputs.model_state}
        if frozen is not None:
            positional = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD]
            if "frozen" in positional[: len(args) + 1]:
                args.insert(positional.index("frozen"), frozen)
            elif any(p.name == "frozen" or p.kind is p.VAR_KEYWORD for p in declared):
                kwargs["frozen"] = frozen
            else:
                raise TypeError(
                    "train_step: the step got frozen=, but the loss has no parameter of that name"
                )
        if "key" in signature.parameters.keys() - signature.bind_partial(*args).arguments:
            kwargs["key"] = inputs.key
        return args, kwargs
