"""What the ops know of `Tensor`, which is built on them."""

from jax import Array


class Box:
    """Holds one array. An op that is given a box returns boxes of the same class."""

    __slots__ = ("data",)
    data: Array

    def __init__(self, data: Array) -> None:
        # No coercion: JAX and optax put other things than arrays in a pytree's leaves.
        object.__setattr__(self, "data", data)
