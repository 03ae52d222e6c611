"""What happens in Python on every call of a step, before the compiled program runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from fvjp._jax import is_concrete_type, is_key
from fvjp._transforms.settings import Settings, put_back, setting_paths, taken_out
from fvjp.train.state import TrainState, require_32_bits, unshared


class TrainStep:
    """What `train_step` returns: a jitted step that gives the state back sharded as it came.

    Left to itself the compiler may choose other shardings, and the next call would compile again.
    """

    def __init__(self, advance: Callable[..., Any], donate: bool) -> None:
        def step(state: TrainState, *batch: Any, frozen: Any = None) -> Any:
            if isinstance(frozen, _WithSettings):
                frozen = put_back(frozen.arrays, frozen.settings)
            return advance(state, batch, frozen)

        @cache
        def jitted(structure: Any, shardings: tuple[Sharding | None, ...]) -> jax.stages.Wrapped:
            results = structure.unflatten(shardings), None
            return jax.jit(step, out_shardings=results, donate_argnums=(0,) if donate else ())

        self._jitted, self._donates = jitted, donate

    def __call__(
        self, state: TrainState, *batch: Any, frozen: Any = None
    ) -> tuple[TrainState, Any]:
        jitted, state, keywords = self._prepare(state, batch, frozen)
        return jitted(state, *batch, **keywords)

    def trace(self, state: TrainState, *batch: Any, frozen: Any = None) -> jax.stages.Traced:
        """As for any jitted function. `jax.export` calls this."""
        jitted, state, keywords = self._prepare(state, batch, frozen)
        return jitted.trace(state, *batch, **keywords)

    def lower(self, state: TrainState, *batch: Any, frozen: Any = None) -> jax.stages.Lowered:
        """As for any jitted function: the program, to compile ahead of time or to inspect."""
        return self.trace(state, *batch, frozen=frozen).lower()

    def _prepare(
        self, state: TrainState, batch: tuple[Any, ...], frozen: Any
    ) -> tuple[jax.stages.Wrapped, TrainState, dict[str, Any]]:
        if not isinstance(state, TrainState):
            raise TypeError(
                f"the step takes a TrainState first, not a {type(state).__name__}: "
                "make one with fvjp.TrainState.create(params, optimizer)"
            )
        keywords, bases = {}, jax.tree.leaves(frozen)
        if frozen is not None:
            if not all(hasattr(x, "dtype") for x in bases) and (paths := setting_paths(frozen)):
                frozen = _WithSettings(*taken_out(frozen, paths))
            keywords["frozen"] = frozen
            if self._donates:  # A reference model starts as the very arrays that are trained.
                state = unshared(state, bases)

        leaves, structure = jax.tree.flatten(state)
        shardings = _placements(leaves, "the state")
        others = _placements(jax.tree.leaves(batch), "the batch") + _placements(bases, "frozen")
        home = next(filter(None, shardings + others), None)
        if home is not None and not all(shardings):
            # What the user has not placed is replicated over the devices of what they have.
            if isinstance(home, NamedSharding):
                home = NamedSharding(home.mesh, PartitionSpec())
            leaves = [x if placed else _put(x, home) for x, placed in zip(leaves, shardings)]
            state = jax.tree.unflatten(structure, leaves)
            shardings = _placements(leaves, "the state")
        return self._jitted(structure, tuple(shardings)), state, keywords


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _WithSettings:
    """A model in a form that `jit` takes."""

    arrays: Any
    settings: Settings = field(metadata={"static": True})


def _placements(leaves: list[Any], name: str) -> list[Sharding | None]:
    """Where the user has put each leaf. One that is still on the host must survive the move."""
    found = []
    for x in leaves:
        if is_concrete_type(x.__class__):
            found.append(x.sharding if x.committed else None)
        else:
            require_32_bits(x, name)
            found.append(x.sharding if isinstance(x, jax.ShapeDtypeStruct) else None)
    return found


def _put(x: Any, sharding: Sharding) -> Any:
    if isinstance(x, jax.ShapeDtypeStruct):
        return x.update(sharding=sharding)
    if is_key(x):
        # `device_put` refuses to spread keys over several processes.
        data = jax.device_put(jax.random.key_data(x), sharding)
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return jax.device_put(x, sharding)
