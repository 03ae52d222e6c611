"""Attention in blocks, where its scores would fill the device."""

from fvjp._backends import attention_blocks

_MOST_SCORES = 1 << 28
"""A GPU takes up to this many scores at once: a gigabyte for each array of them."""

attention_blocks.implement("gpu", _MOST_SCORES, by_heads=False)
