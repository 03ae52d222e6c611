"""Attention in blocks that stay in the cache."""

from fvjp._backends import attention_blocks

attention_blocks.implement("cpu", attention_blocks.BLOCK_SCORES, by_heads=False)
