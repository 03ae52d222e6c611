"""All that training changes, as one pytree."""

import dataclasses
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, KeyPath

from fvjp._core import require_fit
from fvjp._tensor.arrays import from_torch
from fvjp._transforms.settings import Settings, put_back, setting_paths, taken_out, untrained_paths
from fvjp.train.optimizers import allow_export, params_for
from fvjp.train.precision import FIRST_SCALE

if TYPE_CHECKING:
    import optax


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Everything that training changes. It is a pytree of arrays, and `fvjp.save` stores it whole.

    The settings in `params`, such as an Equinox module's activation, are part of its structure.
    """

    params: Any
    opt_state: Any
    step: Array
    """The number of steps taken."""
    key: Array
    """Split at every step, for a loss that draws random numbers."""
    model_state: Any = None
    """What the loss updates itself, such as running statistics."""
    loss_scale: Array | np.float32 = FIRST_SCALE
    """What multiplies the gradients while they are in float16."""

    DEFAULTS_ON_LOAD: ClassVar = {"loss_scale": FIRST_SCALE}
    """The fields that a checkpoint may lack."""

    @classmethod
    def create(
        cls,
        params: Any,
        optimizer: "optax.GradientTransformation",
        key: Array | None = None,
        model_state: Any = None,
    ) -> Self:
        """The state before the first step. `key` is `jax.random.key(0)` unless given."""
        key = jax.random.key(0) if key is None else key
        state = settled(cls(params, None, jnp.zeros((), jnp.int32), key, model_state))
        trained, _ = taken_out(state.params, untrained_paths(state.params))
        opt_state = optimizer.init(trained)
        allow_export(opt_state)
        state = state.replace(params=params_for(opt_state, state.params), opt_state=opt_state)
        return unshared(settled(state))

    def replace(self, **fields: Any) -> Self:
        """A state with these fields changed."""
        return dataclasses.replace(self, **fields)

    @cached_property
    def _setting_paths(self) -> frozenset[KeyPath]:
        return setting_paths(self.params)


_FIELDS = [field.name for field in dataclasses.fields(TrainState)]


def _flatten(state: TrainState) -> tuple[list[Any], Settings]:
    params, settings = taken_out(state.params, state._setting_paths)
    return [params, *[getattr(state, name) for name in _FIELDS[1:]]], settings


def _flatten_with_keys(state: TrainState) -> tuple[Iterable[Any], Settings]:
    children, settings = _flatten(state)
    return [*zip(map(GetAttrKey, _FIELDS), children)], settings


def _unflatten(settings: Settings, children: Iterable[Any]) -> TrainState:
    params, *others = children
    state = TrainState(put_back(params, settings), *others)
    # Not looked for again: `jax.tree.map` may have put anything in the arrays' places.
    vars(state)["_setting_paths"] = frozenset(dict(settings))
    return state


def _serialized(settings: Any) -> bytes:
    if settings:
        raise TypeError(
            f"the state's params hold {settings[0][1]!r}, which an export cannot store: "
            "keep only arrays in them, and let the loss add the rest"
        )
    return b""


jax.tree_util.register_pytree_with_keys(TrainState, _flatten_with_keys, _unflatten, _flatten)
jax.export.register_pytree_node_serialization(
    TrainState,
    serialized_name="fvjp.TrainState",
    serialize_auxdata=_serialized,
    deserialize_auxdata=lambda _: (),
)


def require_32_bits(leaf: Any, name: str) -> None:
    """Refuse integers on the host that JAX would wrap around on their way to a device."""
    if isinstance(leaf, np.ndarray | np.generic | int):
        values = np.asarray(leaf)
        if values.dtype.kind in "iu":
            require_fit(values, name)


def settled(state: TrainState) -> TrainState:
    """`state`, with the types that a step returns it in: a weak one would compile again."""

    def settle(path: KeyPath, leaf: Any) -> Array:
        leaf = from_torch(leaf)
        require_32_bits(leaf, f"state{jax.tree_util.keystr(path)}")
        x = jnp.asarray(leaf)
        return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

    return jax.tree.map_with_path(settle, state)


def unshared(tree: Any, others: Iterable[Any] = ()) -> Any:
    """`tree` with no array in it twice, and none of `others`, so that it can be donated."""
    seen = set(map(id, others))

    def once(x: Array) -> Array:
        is_repeat = id(x) in seen
        seen.add(id(x))
        return x.copy() if is_repeat else x

    return jax.tree.map(once, tree)
