"""One compiled training step from a loss and an optax optimizer."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from fvjp._core import widened
from fvjp._jax import is_traced
from fvjp._transforms.derivatives import boxed_as, unboxed, value_and_grad

if TYPE_CHECKING:
    import optax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    """Everything that training changes. It is a pytree, and `fvjp.save` stores it whole."""

    params: Any
    opt_state: Any
    step: Array
    """The number of steps taken."""
    key: Array
    """Split at every step, for a loss that draws random numbers."""
    model_state: Any = None
    """What the loss updates itself, such as running statistics."""

    @classmethod
    def create(
        cls,
        params: Any,
        optimizer: "optax.GradientTransformation",
        key: Array | None = None,
        model_state: Any = None,
    ) -> Self:
        """The state before the first step. `key` is `jax.random.key(0)` unless given."""
        params, model_state = jax.tree.map(_settled, (params, model_state))
        opt_state = jax.tree.map(_settled, optimizer.init(params))
        key = jax.random.key(0) if key is None else key
        return _unshared(cls(params, opt_state, jnp.zeros((), jnp.int32), key, model_state))

    def replace(self, **fields: Any) -> Self:
        """A state with these fields changed."""
        return dataclasses.replace(self, **fields)


def _settled(leaf: Any) -> Array:
    """An array with the type that a step returns it in: a weak one would compile again."""
    x = jnp.asarray(leaf)
    return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x


def _unshared(tree: Any) -> Any:
    """`tree` with no array in it twice, as some optimizers start: that could not be donated."""
    seen: set[int] = set()

    def once(x: Array) -> Array:
        is_repeat = id(x) in seen
        seen.add(id(x))
        return x.copy() if is_repeat else x

    return jax.tree.map(once, tree)


class TrainStep:
    """What `train_step` returns: a jitted step that gives the state back sharded as it came.

    Left to itself the compiler may choose other shardings, and the next call would compile again.
    """

    def __init__(self, step: Callable[..., Any], donate: bool) -> None:
        @cache
        def jitted(structure: Any, shardings: tuple[Sharding | None, ...]) -> jax.stages.Wrapped:
            results = structure.unflatten(shardings), None
            return jax.jit(step, out_shardings=results, donate_argnums=(0,) if donate else ())

        self._jitted = jitted

    def __call__(self, state: TrainState, *batch: Any) -> tuple[TrainState, Any]:
        jitted, state = self._prepare(state, batch)
        return jitted(state, *batch)

    def lower(self, state: TrainState, *batch: Any) -> jax.stages.Lowered:
        """As for any jitted function: the program, to compile ahead of time or to inspect."""
        jitted, state = self._prepare(state, batch)
        return jitted.lower(state, *batch)

    def _prepare(self, state: TrainState, batch: Any) -> tuple[jax.stages.Wrapped, TrainState]:
        if not isinstance(state, TrainState):
            raise TypeError(
                f"the step takes a TrainState first, not a {type(state).__name__}: "
                "make one with fvjp.TrainState.create(params, optimizer)"
            )
        leaves, structure = jax.tree.flatten(state)
        shardings = [*map(_placement, leaves)]
        home = next(filter(None, [*shardings, *map(_placement, jax.tree.leaves(batch))]), None)
        if home is not None and None in shardings:
            # What the user has not placed is replicated over the devices of what they have.
            if isinstance(home, NamedSharding):
                home = NamedSharding(home.mesh, PartitionSpec())
            leaves = [x if placed else _put(x, home) for x, placed in zip(leaves, shardings)]
            state, shardings = jax.tree.unflatten(structure, leaves), [*map(_placement, leaves)]
        return self._jitted(structure, tuple(shardings)), state


def _placement(x: Any) -> Sharding | None:
    is_known = isinstance(x, Array) and not is_traced(x)
    return x.sharding if is_known and x.committed else None


def _put(x: Any, sharding: Sharding) -> Array:
    if jax.dtypes.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key):
        # `device_put` refuses to spread keys over several processes.
        data = jax.device_put(jax.random.key_data(x), sharding)
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return jax.device_put(x, sharding)


def train_step(
    loss: Callable[..., Any],
    optimizer: "optax.GradientTransformation",
    *,
    has_aux: bool = False,
    accumulate: int = 1,
    weight: Callable[..., Any] | None = None,
    donate: bool = False,
) -> TrainStep:
    """A jitted `step(state, *batch)`, which returns the next state and the loss.

    It calls `loss(params, *batch)`. A loss with a parameter named `key` also gets a fresh key.
    Where the state has a `model_state`, the loss gets it under that name and returns
    `(loss, model_state)`.

    Args:
        has_aux: the loss returns one more item, last, and the step returns `state, (loss, aux)`.
        accumulate: run the batch in this many parts, one after the other, and update once with
            the mean of their gradients. Part `i` is `batch[i::accumulate]`, which keeps a sharded
            batch on its devices. `aux` comes back stacked, with a row for each part.
        weight: `weight(*part)` is how much a part counts in that mean: the number of its targets,
            where the loss is a mean over those that are not ignored.
        donate: reuse the given state's memory, after which that state cannot be used.
    """
    import optax  # Takes as long to import as all of fvjp.

    if type(accumulate) is not int or accumulate < 1:
        raise ValueError(f"train_step: accumulate must be a positive int, not {accumulate!r}")
    update = optax.with_extra_args_support(optimizer).update
    objective = partial(_objective, loss, has_aux)
    if accumulate == 1:
        evaluate = value_and_grad(objective, has_aux=True)
    else:
        evaluate = partial(_accumulated, objective, accumulate, weight)

    def step(state: TrainState, *batch: Any) -> tuple[TrainState, Any]:
        key, drawn = jax.random.split(state.key)
        at = partial(evaluate, model_state=state.model_state, key=drawn, batch=batch)
        (value, (model_state, aux)), grads = at(state.params)
        # Line searches and plateau schedules read the keywords. Other optimizers ignore them.
        updates, opt_state = update(
            grads,
            state.opt_state,
            state.params,
            value=unboxed(value),
            grad=grads,
            value_fn=lambda params: unboxed(at(params)[0][0]),
        )
        params = optax.apply_updates(state.params, updates)
        stepped = TrainState(params, opt_state, state.step + 1, key, model_state)
        return jax.tree.map(_settled, stepped), (value, aux) if has_aux else value

    return TrainStep(step, donate)


def _objective(
    loss: Callable[..., Any],
    has_aux: bool,
    params: Any,
    model_state: Any,
    key: Array,
    batch: tuple[Any, ...],
) -> tuple[Any, tuple[Any, Any]]:
    """The user's loss in one form: `value, (model_state, aux)`."""
    signature = inspect.signature(loss)
    has_state = model_state is not None
    extras = {"model_state": model_state} if has_state else {}
    if "key" in signature.parameters.keys() - signature.bind_partial(params, *batch).arguments:
        extras["key"] = key
    output = loss(params, *batch, **extras)

    names = ["loss", *["model_state"] * has_state, *["aux"] * has_aux]
    items = output if isinstance(output, tuple | list) else (output,)
    if len(items) != len(names):
        raise TypeError(
            f"train_step: the loss must return ({', '.join(names)}), not {len(items)} item(s); "
            "has_aux=True allows for aux, and a TrainState with a model_state for that"
        )
    found = dict(zip(names, items))
    # Tensors where the state had them and no others, or the next step would compile again.
    model_state = boxed_as(jax.tree.structure(model_state), found.get("model_state"), "model_state")
    return found["loss"], (model_state, found.get("aux"))


def _accumulated(
    objective: Callable[..., Any],
    parts: int,
    weight: Callable[..., Any] | None,
    params: Any,
    model_state: Any,
    key: Array,
    batch: tuple[Any, ...],
) -> tuple[Any, Any]:
    """What `value_and_grad(objective)` returns, from `parts` parts of the batch in turn."""
    sizes = {x.shape[0] for x in jax.tree.leaves(batch) if x.ndim}
    if len(sizes) != 1 or min(sizes) % parts or not min(sizes):
        raise ValueError(
            f"train_step: with accumulate={parts}, the batch's arrays need one leading size that "
            f"is a multiple of {parts}, but theirs are {sorted(sizes)}"
        )
    rows = min(sizes) // parts

    def weighted(x: Array, share: Array) -> Array:
        # A part with no targets has a mean of 0/0.
        return jnp.where(share == 0, 0, x.astype(widened(x.dtype)) * share)

    def add_part(carry: tuple[Any, Any], i: Array) -> tuple[Any, Any]:
        total, model_state = carry
        part = jax.tree.map(
            lambda x: x.reshape(rows, parts, *x.shape[1:])[:, i] if x.ndim else x, batch
        )
        share = jnp.asarray(unboxed(weight(*part)) if weight else 1, jnp.float32)
        (value, (model_state, aux)), grads = value_and_grad(objective, has_aux=True)(
            params, model_state, jax.random.fold_in(key, i), part
        )
        total = jax.tree.map(lambda sum_, g: sum_ + weighted(g, share), total, grads)
        return (total, model_state), (value, share, aux)

    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, widened(x.dtype)), params)
    (total, model_state), (values, shares, aux) = jax.lax.scan(
        add_part, (zeros, model_state), jnp.arange(parts)
    )
    whole = shares.sum()
    value = jax.tree.map(lambda x: (weighted(x, shares).sum() / whole).astype(x.dtype), values)
    divisor = jnp.where(whole == 0, 1, whole)
    grads = jax.tree.map(lambda sum_, x: (sum_ / divisor).astype(x.dtype), total, params)
    return (value, (model_state, aux)), grads
