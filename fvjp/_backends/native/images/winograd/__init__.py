"""The gradients of a 3×3 convolution by Winograd's F(2×2, 3×3): 16 products in place of 36.

A tile of 2×2 results is `Aᵀ[(G·w·Gᵀ) ⊙ (Bᵀ·x·B)]A` for a patch `x` of 4×4 pixels (Lavin and Gray,
2015). Each result reads the same pixels as in the direct sum, but through terms that cancel. So an
entry that cancels almost entirely, or is not finite, is computed again directly. That keeps exact
zeros, as under a masked filter, and infinities.

A forward pass never comes here: equal windows would round differently, which breaks a pool's ties.
"""

from fvjp._backends.native.images.winograd.filters import filter_gradient
from fvjp._backends.native.images.winograd.images import input_gradient
from fvjp._backends.native.images.winograd.tiling import pays

__all__ = ["filter_gradient", "input_gradient", "pays"]
