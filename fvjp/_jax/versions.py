"""What differs between the versions of JAX that fvjp supports."""

import jax

MISCOUNTS_SPLIT_CONVOLUTIONS = jax.__version_info__ < (0, 12)
"""On a mesh of several axes, XLA sums the terms of a convolution over split images too often."""

TRANSPOSED_FACTOR_IS_SLOW = jax.__version_info__ < (0, 12)
"""XLA's fastest CPU product takes no transposed left factor, which then costs a sixth more."""
