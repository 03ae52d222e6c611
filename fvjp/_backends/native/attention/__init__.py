"""Attention, a head and a block of queries at a time, so that the scores stay in the cache.

The loops take `[batch, length, heads·size]`, which is how a model's projections lie.
"""
