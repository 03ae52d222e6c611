"""Images lie channels last inside the loops, and keep PyTorch's layout outside them.

Each body transposes its operands and its result, and XLA cancels those between neighbours.
"""

import jax.numpy as jnp
from jax import Array

from fvjp._core.kernel import program_notes

_NOTE = "images lie channels last"


def channels_last(x: Array) -> Array:
    return jnp.moveaxis(x, 1, -1)


def channels_first(x: Array) -> Array:
    return jnp.moveaxis(x, -1, 1)


def note_channels_last() -> None:
    program_notes().add(_NOTE)


def images_are_channels_last() -> bool:
    """Whether a convolution came earlier in the program, for a body that can take either layout."""
    return _NOTE in program_notes()
