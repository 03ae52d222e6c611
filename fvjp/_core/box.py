"""What the ops know of `Tensor`, which is built on them."""

from typing import ClassVar

from jax import Array


class Box:
    """Holds one array. An op that is given a box returns boxes of the same class."""

    __slots__ = ("data",)
    data: Array
    public: ClassVar[type["Box"]]
    """`Tensor`, for an op that is given no tensor to take the class from."""

    def __init__(self, data: Array) -> None:
        # Nothing is coerced, since JAX and optax put other things than arrays in a pytree's
        # leaves. A box in a box, as `jax.hessian` would make, is one box.
        object.__setattr__(self, "data", data.data if isinstance(data, Box) else data)
