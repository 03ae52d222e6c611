"""Layers: normalization, dropout, attention and recurrence."""
